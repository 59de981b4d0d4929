import json
import random

import pytest

from snowfall_like.scoring import bootstrap


def system(lengths, errors):
    return {
        f"u{n}": (["A"] * length, ["X"] * wrong + ["A"] * (length - wrong))
        for n, (length, wrong) in enumerate(zip(lengths, errors, strict=True))
    }


@pytest.mark.parametrize("size", [1, 4], ids=["utterances", "speakers"])
def test_the_interval_equals_an_obvious_bootstraps(size, monkeypatch):
    monkeypatch.setattr(bootstrap, "_DRAWS_AT_ONCE", 50_000)
    chance = random.Random(1)
    lengths = [chance.choice([6, 40]) for _ in range(48)]
    a = [chance.randint(2, length - 2) for length in lengths]
    b = [wrong + (-2, 1, -1, 1)[n // 4 % 4] for n, wrong in enumerate(a)]
    groups = [range(first, first + size) for first in range(0, 48, size)]
    differences = []
    for _ in range(5000):
        drawn = [n for group in chance.choices(groups, k=len(groups)) for n in group]
        differences.append(100 * sum(b[n] - a[n] for n in drawn) / sum(lengths[n] for n in drawn))
    low, high = sorted(differences)[125], sorted(differences)[-125]

    speakers = {f"u{n}": f"s{n // size}" for n in range(48)} if size > 1 else None
    result = bootstrap.compare(system(lengths, a), system(lengths, b), speakers)
    assert result.interval == pytest.approx((low, high), abs=0.04 * (high - low))
    share = sum(difference < 0 for difference in differences) / 5000
    assert result.probability_b_better == pytest.approx(share, abs=0.02)
    assert result.wer_a == pytest.approx(100 * sum(a) / sum(lengths))
    assert result.relative == pytest.approx(100 * (sum(b) / sum(a) - 1))
    assert (result.groups, result.significant) == (len(groups), False)


@pytest.fixture
def files(tmp_path):
    texts = {"ref": "A B C D", "worse": "A B X X", "better": "A B C X", "utt2spk": "ann"}
    for name, text in texts.items():
        (tmp_path / name).write_text("".join(f"u{n} {text}\n" for n in range(12)))
    return [tmp_path / name for name in texts]


def test_compare_command(files, cli):
    ref, worse, better, _ = files
    lines = cli("compare", ref, worse, better).stdout.splitlines()
    assert lines[2:] == [
        "B - A  -25.00 (-50.0% relative), 95% interval [-25.00, -25.00] over 12 utterances",
        "B is better.",
    ]
    assert cli("compare", ref, ref, better).stdout.endswith("A is better.\n")
    same = json.loads(cli("compare", ref, ref, ref, "--json").stdout)
    assert (same["interval"], same["significant"], same["relative"]) == ([0, 0], False, None)


def test_one_speaker_proves_nothing_and_each_id_needs_one(files, cli):
    *texts, utt2spk = files
    result = cli("compare", *texts, "--utt2spk", utt2spk)
    assert "may be chance" in result.stdout and "only 1 speaker" in result.stderr
    for text, message in (("u0 ann", "11 id(s), such as 'u1'"), ("u0", "'u0' has no speaker")):
        utt2spk.write_text(text)
        assert message in cli("compare", *texts, "--utt2spk", utt2spk, status=2).stderr


def test_compare_by_characters(cli, tmp_path):
    for name, text in (("ref", "AB CD"), ("a", "ABCD"), ("b", "AB CX")):
        (tmp_path / name).write_text(f"u {text}")
    output = cli("compare", *(tmp_path / name for name in ("ref", "a", "b")), "--unit", "char")
    assert "A      %CER 0.00" in output.stdout and "B      %CER 25.00" in output.stdout


def test_punctuation_counts_for_both_systems_or_for_neither(cli, tmp_path):
    for name, text in {"ref": "Yes, my lord.", "a": "Yes. My lord.", "b": "yes my lord"}.items():
        (tmp_path / name).write_text(f"u1 {text}")
    result = cli("compare", *(tmp_path / name for name in ("ref", "a", "b")), "--json")
    assert json.loads(result.stdout)["wer_a"] == json.loads(result.stdout)["wer_b"] == 0
