"""Bring jobs on mpi4py, Gloo and NCCL under the watch, by observing their calls."""
