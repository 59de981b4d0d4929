"""`from snowfall_like.base.k2_loading import k2`: k2, or an error that says how to get it."""

import torch  # noqa: F401  k2 links against torch's libraries, so torch loads first

from snowfall_like.base.errors import InputError

try:
    import k2
except (ImportError, OSError) as error:
    state = (
        "is not installed"
        if getattr(error, "name", "") == "k2"
        else "does not fit this torch or Python"
    )
    raise InputError(f"k2 {state}; run `snowfall-like doctor --fix`") from None

__all__ = ["k2"]
