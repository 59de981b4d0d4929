import numpy as np

from local.check_alignment import Damaged, placed


def test_a_word_counts_by_its_place_in_the_text_and_its_utterance():
    truth = Damaged(list("ABCDEF"), [0, -1, -1, 1, 1, 1], np.array([0, 5, 9]), [])
    words = [{"start": start, "end": start + 1} for start in (1, 2, 3, 6)]  # A, B, D and F
    unspoken = [{"text": "C", "start": 3, "end": 3}, {"text": "E", "start": 4, "end": 6}]
    assert placed({"words": words, "unspoken": unspoken}, truth).tolist() == [2, 4, 1, 2]
