import itertools
import math

import numpy as np
import pytest

from local.check_deployment import area_under_roc


def test_the_area_is_the_share_of_pairs_in_the_right_order():
    rng = np.random.default_rng(0)
    right = rng.random(60) < 0.7
    scores = rng.integers(5, size=60) + right
    pairs = itertools.product(scores[right], scores[~right])
    expected = np.mean([(good > bad) + (good == bad) / 2 for good, bad in pairs])
    assert area_under_roc(scores, right) == pytest.approx(expected)
    assert math.isnan(area_under_roc([0.5, 0.7], [True, True]))
