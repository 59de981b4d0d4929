"""The Triton kernels, and the torch code that lays graphs out for them and launches them.

The general kernel takes over 64 registers with 512 threads, so a processor holds one program of it.
`maxnreg=64` would let it hold two, but with Triton 3.6 every variant then spills, and only a GPU
can show which is faster. The bigram kernel sets `maxnreg=255`, without which that Triton spills.
`TRITON_DUMP_PTXAS_LOG=1` prints the log of registers and spills, which the tests read.
"""
