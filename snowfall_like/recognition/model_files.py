"""The names of a model folder's files, for programs that need no torch."""

DESCRIPTION, WEIGHTS, LANG, DECODING = "model.json", "model.safetensors", "lang", "decoding.json"
DECODING_FILES, PREVIOUS_DECODING = "decoding-files", "decoding-previous"
DESCRIPTION_VERSION = 2  # version 1 has `num_features` for a front end, and always a bigram
