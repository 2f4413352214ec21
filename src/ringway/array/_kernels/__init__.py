"""Generate, compile and launch kernels. Shapes and steps are arguments, never source."""
