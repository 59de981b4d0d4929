"""Search, rescoring, alignment and confidence."""
