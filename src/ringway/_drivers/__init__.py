"""What runs kernels: the Driver contract, and OpenCL behind it. No torch."""
