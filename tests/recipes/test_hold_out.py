import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from snowfall_like.base.errors import InputError
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.recipes.hold_out import held_out


def corpus(sizes):
    return {f"s{who}-{n}": [f"s{who}"] for who, size in enumerate(sizes) for n in range(size)}


@pytest.mark.parametrize(
    ("sizes", "count"), [([10] * 40, 40), ([100] * 1000, 2000), ([90, 5, 5], 10), ([25] * 4, 25)]
)
def test_whole_speakers_are_held_out_in_any_order_of_the_corpus(sizes, count):
    speakers = corpus(sizes)
    valid = held_out(speakers, 0.1, 2000)
    assert len(valid) == count
    assert not {speakers[n][0] for n in valid} & {speakers[n][0] for n in speakers.keys() - valid}
    assert held_out(dict(reversed(speakers.items())), 0.1, 2000) == valid


@pytest.mark.parametrize("sizes", [[100], [50, 50], [99, 1]])
def test_too_few_speakers_give_utterances_and_a_warning(sizes, caplog):
    assert len(held_out(corpus(sizes), 0.1, 2000)) == 10
    assert "too few speakers" in caplog.text


def test_a_held_out_speaker_is_not_heard_in_a_shared_cut():
    speakers = {f"u{n}": [f"s{n % 50}", f"s{n % 49}"] for n in range(500)}
    valid = held_out(speakers, 0.1, 2000)
    heard = {name for one in speakers.keys() - valid for name in speakers[one]}
    assert all(set(speakers[one]) - heard for one in valid)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.floats(0.01, 0.5))
def test_neither_set_is_ever_empty(sizes, share):
    if sum(sizes) == 1:
        with pytest.raises(InputError, match="two transcribed utterances"):
            held_out(corpus(sizes), share, 2000)
    else:
        assert 0 < len(held_out(corpus(sizes), share, 2000)) < sum(sizes)


def test_a_corpus_in_another_encoding_is_split_and_prepared(tmp_path, python):
    soundfile.write(tmp_path / "a.wav", np.zeros(1600), 16000)
    rows = "".join(f"é{number},a.wav,café\n" for number in range(4))
    (tmp_path / "list.csv").write_text("id,audio,text\n" + rows, "latin-1")
    options = "--encoding", "latin-1", "--out", tmp_path / "out", "--stop-stage", "1"
    python("snowfall_like recipe custom", "--train", tmp_path / "list.csv", *options)
    sets = (PreparedSet(tmp_path / "out" / "data" / name) for name in ("train", "valid"))
    found = [(name, text) for one in sets for name, _, text in one.supervisions(perturbed=False)]
    assert sorted(found) == [(f"é{number}", "CAFÉ") for number in range(4)]
