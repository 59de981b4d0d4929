"""The TDNN on a CPU: numba kernels around its matrix products, and sparse products."""
