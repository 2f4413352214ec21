"""Imitate hosts with network namespaces."""

import contextlib
import functools

from ringway._core.errors import UsageError
from ringway._launch import links
from support.tools import unavailable


@functools.cache
def _refusal():
    try:
        with links.network(1, 10**9):
            return None
    except UsageError as error:
        return str(error)


def require_namespaces():
    """Skip the test, except in CI, where the kernel or its tools cannot make shaped links."""
    if reason := _refusal():
        unavailable(reason)


def entry(host):
    """Source that takes a forked process into the host, which spares it a new `import torch`."""
    words = [word for word in host.prefix if word.startswith(("--user=", "--net="))]
    return entering([word.partition("=")[2] for word in words]) + f"os.environ.update({host.env})"


def entering(paths):
    """Source that takes a process of one thread into each of these namespaces."""
    return f"""
import ctypes, os
for file in [open(path) for path in {paths}]:
    with file:
        assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0, file.name
"""


@contextlib.contextmanager
def hosts(count, bandwidth=None):
    """`count` hosts on a switch. Start any number of commands in each with `host.prefix`."""
    require_namespaces()
    with links.network(count, bandwidth) as made:
        yield made
