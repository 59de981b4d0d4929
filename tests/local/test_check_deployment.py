import itertools
import math

import numpy as np
import pytest
import torch

from local.check_deployment import Setup, area_under_roc, measure, read_chapters
from snowfall_like.recognition.export.sherpa import export


def test_the_area_is_the_share_of_pairs_in_the_right_order():
    rng = np.random.default_rng(0)
    right = rng.random(60) < 0.7
    scores = rng.integers(5, size=60) + right
    pairs = itertools.product(scores[right], scores[~right])
    expected = np.mean([(good > bad) + (good == bad) / 2 for good, bad in pairs])
    assert area_under_roc(scores, right) == pytest.approx(expected)
    assert math.isnan(area_under_roc([0.5, 0.7], [True, True]))


def test_a_word_missing_from_the_reference_counts_against_all_three(
    demo_run, tmp_path, monkeypatch
):
    pytest.importorskip("sherpa_onnx")
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    (tmp_path / "speakers.txt").write_text("test01\n")
    sources = demo_run / "corpus/test", demo_run / "data/test", tmp_path / "speakers.txt"
    ((audio, words), *_) = read_chapters(*sources).pop("test01")
    export(demo_run / "exp", tmp_path / "export")
    setup = Setup(demo_run / "exp", tmp_path / "export", 3000, math.inf)
    result = measure(setup, [(audio, words[1:])])
    assert [score.ins for score in result[:3]] == [1, 1, 1]
    assert not result.right[0] and len(result.confidences) == len(result.right)
    assert measure(setup._replace(deadline=0), [(audio, words)]) is None
