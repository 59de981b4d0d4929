"""local/measure_names.py."""

from local.measure_names import count, filled


def test_names_and_the_other_words_are_counted_apart():
    names = {"ANN", "BO"}
    found = count(["SO", "ANN", "MET", "BO", "TOO"], ["SO", "ANN", "MET", "B", "O", "TWO"], names)
    assert +found == {"found": 1, "others": 2}
    assert +count(["SO", "AN"], ["SO", "ANN"], names) == {"others": 1, "elsewhere": 1}
    assert filled(names, ["X"], 4, 0) == ["ANN", "BO", "X", "X X"]
