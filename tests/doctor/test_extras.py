import sys
import types

import pytest
import torch

from snowfall_like import InputError
from snowfall_like.decoding.lattices.neural_lm import NeuralLm


def test_a_transformers_too_new_for_torch_1_names_the_one_that_fits(monkeypatch):
    too_new = types.SimpleNamespace(
        AutoModelForCausalLM=None, AutoTokenizer=None, is_torch_available=lambda: False
    )
    monkeypatch.setitem(sys.modules, "transformers", too_new)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("1.13.1+cu117"))
    with pytest.raises(InputError, match=r"pip install .*'transformers<4\.40'"):
        NeuralLm("any", 16)
