"""Pruned forward-backward over a large graph of tokens, such as the risk's decoding graph."""
