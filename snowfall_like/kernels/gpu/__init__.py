"""The Triton kernels, and the torch code that lays graphs out for them and launches them.

`chain.py` and `bigram.py` are MMI's numerator and denominator, and `general.py` takes any graph.
They must also run in Triton's interpreter, which cannot join a scalar condition to a mask with `&`.
"""
