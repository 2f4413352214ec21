"""Start Open MPI or MPICH on this host alone."""

from support.tools import BIN, require, unavailable

ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def mpiexec(size):
    return [require("mpiexec"), "--oversubscribe", "--bind-to", "none", "-n", str(size)]


def launcher(vendor, size):
    """The command and the variables for "Open MPI" or "MPICH", which `make setup` installs."""
    if vendor == "Open MPI":
        return mpiexec(size), ENV
    home = BIN.parent / "mpich"
    if not (home / "bin/mpiexec").exists():
        unavailable(f"MPICH is not installed in {home}")
    env = {
        "MPI4PY_LIBMPI": str(home / "lib/libmpi.so.12"),
        "FI_PROVIDER": "shm",
        "UCX_TLS": "self,sm",
    }
    return [home / "bin/mpiexec", "-iface", "lo", "-n", str(size)], env
