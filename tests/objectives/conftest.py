import random

import pytest

from snowfall_like import GraphCompiler, Lexicon


@pytest.fixture(params=["fused", "k2"])
def engine(request):
    if request.param == "k2":
        request.getfixturevalue("k2")
    return request.param


@pytest.fixture(scope="session")
def language():
    """A compiler over 40 tokens and 300 words, and a function that draws a sentence of them."""
    rng = random.Random(0)
    phones = [f"p{i}" for i in range(39)]
    entries = [
        (f"W{i}", rng.choices(phones, k=rng.randint(1, 6)))
        for i in range(300)
        for _ in range(1 + (i % 4 == 0))
    ]

    def sentence(words, seed):
        return " ".join(f"W{i}" for i in random.Random(seed).choices(range(300), k=words))

    return GraphCompiler(
        Lexicon.from_entries(entries), [sentence(20, n) for n in range(100)]
    ), sentence
