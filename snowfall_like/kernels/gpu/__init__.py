"""The Triton kernels, and the torch code that lays graphs out for them and launches them."""
