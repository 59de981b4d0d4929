import math
import shutil

import numpy as np
import pytest

from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.recipes.pronunciations import count_pronunciations, with_probabilities


def probabilities(lexicon, word):
    return [math.exp(variant.log_prob) for variant in lexicon.pronunciations(word)]


def test_each_variant_gets_its_count_over_the_commonest_ones():
    entries = [("THE", "D A", 1.0), ("THE", "D I", 1e-30), ("THE", "D", 1.0), ("IT", "I T", 1.0)]
    entries += [("RARE", "A", 1.0), ("RARE", "T", 0.25)]
    lang = Lang.build(Lexicon.from_entries(entries), ["THE IT RARE"])

    def said(phones):
        ids = [lang.tokens.index(token) for phone in phones.split() for token in (phone, "<blk>")]
        return np.where(np.eye(len(lang.tokens))[ids], 0, -8).astype(np.float32), "THE IT"

    utterances = [said("D A I T"), *[said("D I I T")] * 3, said("D")]  # the last one cannot fit
    lexicon = with_probabilities(lang.lexicon, count_pronunciations(utterances, lang))
    assert probabilities(lexicon, "THE") == pytest.approx([2 / 4, 1, 1 / 4])
    assert probabilities(lexicon, "IT") == [1]
    assert probabilities(lexicon, "RARE") == pytest.approx([1, 0.25])


def test_the_stage_can_be_repeated_and_taken_back(python, demo_run, tmp_path):
    out = shutil.copytree(demo_run, tmp_path / "out", ignore=shutil.ignore_patterns("corpus"))
    shutil.rmtree(out / "data/train")
    shutil.copytree(out / "data/valid", out / "data/train")  # fewer utterances to align
    plain = Lang.load(out / "lang")

    def run(wanted):
        setting = f"recipe.pronunciation_probabilities={wanted}"
        python("snowfall_like demo", "--out", out, "--stage", 4, setting)
        return Lang.load(out / "exp/lang")

    first = run(True)
    varied = [probabilities(first.lexicon, word) for word in first.words[1:]]
    assert all(max(each) == 1 for each in varied) and min(map(min, varied)) < 1
    assert Lang.load(out / "lang").lexicon == plain.lexicon != first.lexicon
    (out / "stages/pronunciations.json").unlink()
    assert run(True).digest == first.digest
    (out / "stages/pronunciations.json").unlink()
    shutil.rmtree(out / "exp/lang")  # as after a kill while it was being replaced
    assert run(True).digest == first.digest
    assert run(False).digest == plain.digest
