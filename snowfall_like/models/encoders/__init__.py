"""Pretrained encoders, to put in front of an acoustic model."""
