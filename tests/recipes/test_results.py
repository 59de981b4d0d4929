"""The recipe's last lines, and the report's first."""

import random

import jiwer
import pytest

from snowfall_like.recipes.results import print_result
from snowfall_like.scoring.report import render_report
from snowfall_like.scoring.run_results import Decoding
from snowfall_like.scoring.verdict import failure
from snowfall_like.scoring.wer import write_scores

DIGITS = ["ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE", "ZERO"]
WORDS = [f"{a}{b}{c}{d}" for a in "BDKMST" for b in "AEIOU" for c in "LNRP" for d in ("", "ING")]


def decoding(words, lengths, hear, count=60):
    rng = random.Random(0)
    refs = {f"u{n}": rng.choices(words, k=rng.choice(lengths)) for n in range(count)}
    hyps = {name: hear(ref, rng) for name, ref in refs.items()}
    return Decoding("test", "word", refs, hyps, {}, {})


def mishearing(words, share):
    return lambda ref, rng: [rng.choice(words) if rng.random() < share else w for w in ref]


@pytest.mark.parametrize(
    ("words", "lengths", "hear", "least_wer"),
    [
        (["YES", "NO"], [8], lambda ref, rng: ["NO", "YES"] * 4, 30),
        (["YES", "NO"], range(2, 20), mishearing(["YES", "NO"], 1), 30),  # it knows the length
        (["YES", "NO"], [1], lambda ref, rng: ["YES"], 40),
        (DIGITS, [1], mishearing(DIGITS, 1), 80),
        (WORDS, range(3, 20), lambda ref, rng: ["SIN"] * (len(ref) // 3), 95),
        (WORDS, range(3, 20), mishearing(WORDS, 0.95), 90),
        (WORDS, range(3, 20), lambda ref, rng: [], 100),
    ],
)
def test_a_guess_is_caught(words, lengths, hear, least_wer):
    guess = decoding(words, lengths, hear)
    assert guess.total.wer >= least_wer and "learnt nothing" in failure(guess, {}, ())


@pytest.mark.parametrize(
    ("words", "lengths", "share", "count", "least_wer"),
    [
        (WORDS, range(3, 20), 0.62, 60, 60),
        (DIGITS, [1], 0.55, 200, 40),
        (["YES", "NO"], [8], 0.2, 30, 5),
        (["YES", "NO"], [1], 0, 30, 0),
        (WORDS, [20], 0.3, 1, 10),
    ],
)
def test_a_poor_but_real_model_passes(words, lengths, share, count, least_wer):
    real = decoding(words, lengths, mishearing(words, share), count)
    assert real.total.wer >= least_wer and failure(real, {}, ()) is None


@pytest.mark.parametrize(
    ("steps", "kept", "valid", "vocabulary", "cause"),
    [
        (5000, 20, 1, WORDS, "dropped 80%"),
        (100, 100, 1, WORDS, "only 100 updates"),
        (5000, 100, 9, WORDS, "by heart"),
        (5000, 100, 1, DIGITS, "lacks 100%"),
        (5000, 100, 1, WORDS, "do not belong"),
    ],
)
def test_the_cause_follows_from_the_run(steps, kept, valid, vocabulary, cause):
    figures = {"minutes": 1, "kept": kept, "mmi": 1}
    curves = {name: {"train": [(steps, value)]} for name, value in figures.items()}
    curves["mmi"]["valid"] = [(steps, valid)]
    guess = decoding(WORDS, [5], mishearing(WORDS, 1))
    assert cause in failure(guess, curves, {word.casefold() for word in vocabulary})


def test_the_headline_leaves_out_the_tuning_speakers(tmp_path, capsys):
    refs = {"a": "THE CAT SAT ON IT", "b": "A BIG DOG RAN HOME", "c": "MY OLD HAT FELL OFF"}
    hyps = refs | {"b": "A BIG DOCK RAN", "c": "MY OLD CAT FELL OFF"}

    def write(name, ids, speaker):
        sides = ({id_: side[id_].split() for id_ in ids} for side in (refs, hyps))
        write_scores(tmp_path / name, *sides, {id_: speaker + id_ for id_ in ids})

    write("tuning", "a", "valid")
    write("decode", "abc", "valid")
    (tmp_path / "exp/lang").mkdir(parents=True)
    known = set(" ".join(refs.values()).split()) - {"DOG", "THE"}
    (tmp_path / "exp/lang/words.txt").write_text("".join(f"{word} 1\n" for word in known))
    print_result(tmp_path, tmp_path / "decode", "valid", True)
    cer = jiwer.cer(*([side[id_].replace(" ", "") for id_ in "bc"] for side in (refs, hyps)))
    assert capsys.readouterr().out == (
        "%WER 30.00 [ 3 / 10, 0 ins, 1 del, 2 sub ] valid without the tuning speakers; "
        f"CER {100 * cer:.2f}%; 10.0% of the words outside the LM\n"
    )
    assert "<b>30.00% WER</b> in decode without the tuning" in render_report(tmp_path)

    write("decode/test", "abc", "test")  # other speakers, who read the same prompts
    print_result(tmp_path, tmp_path / "decode/test", "test", True)
    assert capsys.readouterr().out.startswith("%WER 20.00 ")
    assert "<b>20.00% WER</b> in decode/test" in render_report(tmp_path)
