import contextlib

import pytest
from support import kubernetes, slurm
from support.daemons import Desk

# A shell, sbatch and the kubelet would each make something of this.
AWKWARD_FOLDER = "my 100%j $HOME $(JOB_COMPLETION_INDEX) it's"


@pytest.fixture
def desk(tmp_path):
    """With no cluster."""
    with contextlib.closing(Desk(tmp_path, name=AWKWARD_FOLDER)) as made:
        yield made


@pytest.fixture(scope="package")
def slurm_cluster(tmp_path_factory):
    with slurm.built(tmp_path_factory.mktemp("slurm")) as made:
        yield made


@pytest.fixture
def login(tmp_path, slurm_cluster):
    where = {"prefix": slurm_cluster.login.prefix, "env": slurm_cluster.env}
    with contextlib.closing(Desk(tmp_path, name=AWKWARD_FOLDER, **where)) as made:
        made.scheduler = ["slurm"]
        yield made
        slurm_cluster.clear()


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with kubernetes.built(tmp_path_factory.mktemp("kubernetes")) as made:
        yield made


@pytest.fixture
def laptop(tmp_path, cluster):
    with contextlib.closing(Desk(tmp_path, name=AWKWARD_FOLDER, env=cluster.env)) as made:
        made.scheduler = ["kubernetes", f"--image={kubernetes.kubelet.IMAGE}"]
        yield made
        cluster.clear()


@pytest.fixture(params=["login", "laptop"], ids=["slurm", "kubernetes"])
def user(request):
    return request.getfixturevalue(request.param)
