"""The sweep's grid, on made-up counts of errors."""

from snowfall_like.decoding.lattices.lattice import Weights
from snowfall_like.recognition.sweep import Grid, search_grid
from snowfall_like.scoring.wer import Score

GRID = Grid([0.6, 0.8, 1.0, 1.2, 1.4], [-1, 0, 1])


def sweep(errors, grid=GRID):
    asked = []

    def evaluate(points):
        asked.extend(points)
        return {point: Score(1000, subs=round(errors(*point))) for point in points}

    best, scores = search_grid("best-path", grid.points(Weights()), Weights(0.6, 1), evaluate)
    assert sorted(asked) == sorted(scores)
    return best, scores


def test_the_grid_grows_until_its_best_point_is_inside():
    best, scores = sweep(lambda scale, penalty: 100 * abs(scale - 2.5) + 10 * abs(penalty + 3))
    assert best == (2.42, -3)
    assert max(scores).lm_scale == 2.9 and min(scores).word_penalty == -4


def test_growth_has_bounds_and_says_when_it_met_one(caplog):
    best, _ = sweep(lambda scale, penalty: 1000 - 10 * scale - 10 * penalty)
    assert 6 < best.lm_scale <= 8 and best.word_penalty == 12
    assert "as far as a sweep goes" in caplog.text


def test_the_middle_of_a_tie_wins_and_a_tie_widens_nothing():
    best, scores = sweep(lambda scale, penalty: 0)
    assert (best, len(scores)) == ((1.0, 0), 15)
    best, scores = sweep(lambda scale, penalty: scale < 1)
    assert (best, len(scores)) == ((1.2, 0), 15)


def test_two_values_are_only_compared():
    best, scores = sweep(lambda scale, penalty: 10 * scale, Grid([1, 2]))
    assert (best, len(scores)) == ((1, 0), 2)
