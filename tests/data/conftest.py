import json
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from snowfall_like.data.loader import evaluation_batches
from snowfall_like.data.prepare import PrepareConfig, prepare
from snowfall_like.data.prepared import PreparedSet


def _chirp(seconds, rate=16000, pitch=150.0):
    """Rising harmonics below 3.4 kHz, so that any sample rate holds the same sound."""
    t = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * (t + 0.1 * np.sin(3 * t) / 3)
    return sum(0.04 * np.sin(k * phase + k * k) for k in range(1, int(3000 / pitch)))


def _write_audio(path, seconds=0.5, rate=16000, pitch=150.0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, _chirp(seconds, rate, pitch), rate, **options)
    return path


def _contents(folder):
    """Each supervision by id, with the features of its cut."""
    found = {}
    for batch in evaluation_batches(PreparedSet(folder)):
        for features, length, _, supervisions in zip(*batch, strict=True):
            for s in supervisions:
                assert s.id not in found
                found[s.id] = SimpleNamespace(**s._asdict(), features=features[:length].numpy())
    return found


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def chirp():
    return _chirp


@pytest.fixture(scope="session")
def write_audio():
    return _write_audio


@pytest.fixture(scope="session")
def contents():
    return _contents


@pytest.fixture
def run_prepare(cli, tmp_path):
    """The command line's `prepare`. A refusal must leave nothing behind."""

    def run(source, *flags, status=0):
        out = tmp_path / "prepared" / "out"
        result = cli("prepare", source, "--out", out, *flags, status=status)
        if status == 2:
            assert not list(out.parent.glob("*"))
            return result.stderr
        left_out = json.loads((out / "prepared.json").read_text())["left_out"]
        return SimpleNamespace(result=result, out=out, left_out=left_out, found=_contents(out))

    return run


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """60 utterances of 0.3 to 1.5 s by three speakers, at three speeds."""
    root = tmp_path_factory.mktemp("loader")
    for number, seconds in enumerate(np.random.default_rng(0).uniform(0.3, 1.5, 60)):
        path = root / "corpus" / f"s{number % 3}" / f"u{number:02d}.wav"
        _write_audio(path, seconds, pitch=400 + 5 * number)
        path.with_suffix(".txt").write_text(f"word {number}")
    prepare(root / "corpus", root / "set", PrepareConfig(speed_perturb=True))
    return PreparedSet(root / "set")
