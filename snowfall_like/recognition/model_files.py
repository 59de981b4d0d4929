"""Model folders, and building lang folders."""

# A model folder's files. They stand here for programs that need no torch.
DESCRIPTION, WEIGHTS, LANG, DECODING = "model.json", "model.safetensors", "lang", "decoding.json"
DESCRIPTION_VERSION = 2  # version 1 has `num_features` for a front end, and always a bigram
