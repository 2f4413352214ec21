"""Start Open MPI on this host alone."""

from support.tools import require

ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def mpiexec(size):
    return [require("mpiexec"), "--oversubscribe", "--bind-to", "none", "-n", str(size)]
