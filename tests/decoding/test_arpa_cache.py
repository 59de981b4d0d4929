"""The cache of parsed rescoring LMs never changes a score."""

import pytest

from snowfall_like.decoding.lattices import arpa_cache
from snowfall_like.lm.arpa import read_arpa, write_arpa
from snowfall_like.lm.kneser_ney import train_ngram

SENTENCES = [["A", "B", "C"], ["C", "Z", "A"], []]


@pytest.fixture
def arpa(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(arpa_cache, "SMALLEST_BYTES", 0)
    write_arpa(train_ngram([["A", "B", "C"], ["B", "A"]], 3), tmp_path / "lm.arpa")
    return tmp_path / "lm.arpa"


def assert_reads_right(path):
    cached, parsed = arpa_cache.read_arpa_cached(path), read_arpa(path)
    assert list(map(cached.score, SENTENCES)) == list(map(parsed.score, SENTENCES))


def test_the_second_read_parses_nothing(arpa, monkeypatch):
    assert_reads_right(arpa)
    monkeypatch.delattr(arpa_cache, "read_arpa")
    assert_reads_right(arpa)


def test_a_changed_file_is_read_again_and_two_are_kept(arpa, tmp_path):
    for count in (1, 2, 3):
        write_arpa(train_ngram([["A", "B"]] * count + [["C"]], 2), arpa)
        assert_reads_right(arpa)
    assert len(list(tmp_path.glob("cache/*/arpa/*"))) == 2


def test_a_damaged_or_unwritable_cache_does_no_harm(arpa, tmp_path, monkeypatch, caplog):
    assert_reads_right(arpa)
    (arrays,) = tmp_path.rglob("*.safetensors")
    arrays.write_bytes(arrays.read_bytes()[:-5])
    assert_reads_right(arpa)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "snowfall-like").mkdir()
    (tmp_path / "snowfall-like/arpa").touch()
    assert_reads_right(arpa)
    assert "XDG_CACHE_HOME" in caplog.text
