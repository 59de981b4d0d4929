import numpy as np
import pytest


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Put text or bytes in a file, and give its path."""
    folder = tmp_path_factory.mktemp("lang")

    def write(content, name="file"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


@pytest.fixture(scope="session")
def corpus():
    """Training and test sentences from one Markov chain with a long tail of rare words."""
    random = np.random.default_rng(0)
    sentences = []
    for length in random.integers(1, 12, 700):
        word, words = 0, []
        for step in random.zipf(1.5, length):
            word = (word % 4 * 3 + step) % 300
            words.append(f"W{word}")
        sentences.append(words)
    return sentences[:600], sentences[600:]
