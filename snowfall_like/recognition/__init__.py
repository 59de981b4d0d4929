"""A model and a decoder put to work on audio and on corpora."""
