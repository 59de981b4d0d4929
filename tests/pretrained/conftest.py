import pytest

from snowfall_like.models.encoders import frozen
from snowfall_like.recipes.demo_speech import write_corpus
from tests.pretrained.tiny import ctc_model


@pytest.fixture(scope="session")
def hub_model(tmp_path_factory):
    """The folder, the model, its feature extractor and its tokenizer."""
    folder = tmp_path_factory.mktemp("hub")
    return folder, *ctc_model(folder)


@pytest.fixture(scope="session")
def imported(hub_model, cli, tmp_path_factory):
    out = tmp_path_factory.mktemp("imported") / "exp"
    cli("import", hub_model[0], "--out", out)
    return out


@pytest.fixture(scope="session")
def speech(tmp_path_factory, cli):
    """corpus/, its training part prepared as data/, and a lang/ of its phones."""
    folder = tmp_path_factory.mktemp("speech")
    write_corpus(folder / "corpus", train_utterances=6, test_utterances=2, valid_utterances=2)
    cli("prepare", folder / "corpus/train", "--out", folder / "data", "--front-end", "waveform")
    sources = "--lexicon", folder / "corpus/lexicon.txt", "--transcripts", folder / "data"
    cli("lang", *sources, "--out", folder / "lang")
    return folder


@pytest.fixture
def stems(monkeypatch):
    """The number of each frozen state that is computed."""
    computed, compute = [], frozen._next_state
    monkeypatch.setattr(frozen, "_next_state", lambda *a: computed.append(a[1]) or compute(*a))
    return computed
