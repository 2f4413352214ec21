# An image for `ringway submit kubernetes`. See docs/clusters.md.
#
#     docker build --tag ringway:0.1.0 .
#
# BASE may be any image on Debian or Ubuntu with Python 3.11 or later. A PyTorch in it is kept.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends g++
WORKDIR /source
COPY pyproject.toml CMakeLists.txt README.md LICENSE ./
COPY native native
COPY src src
RUN python -m pip wheel --no-deps --wheel-dir wheels .

FROM ${BASE}
# Name PyTorch's index for CPUs or for ROCm here. Its default build is for CUDA.
ARG PIP_EXTRA_INDEX_URL
RUN --mount=from=build,source=/source/wheels,target=/wheels \
    python -m pip install --no-cache-dir /wheels/*.whl
# By number, so that Kubernetes can tell that it is not root.
RUN useradd --non-unique --uid 1000 --create-home ringway
USER 1000
ENV HOME=/home/ringway
WORKDIR /home/ringway
CMD ["ringway", "doctor"]
