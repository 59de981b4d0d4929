from snowfall_like.recipes.comparison import Arm, as_text


def arm(folder, name, seed, wrong):
    """20 utterances of 5 words, of which the first `wrong` have one error."""
    folder = folder / f"{name}{seed}"
    folder.mkdir()
    (folder / "ref.txt").write_text("".join(f"u{n} A B C D E\n" for n in range(20)))
    (folder / "hyp.txt").write_text(
        "".join(f"u{n} A B C D {'X' if n < wrong else 'E'}\n" for n in range(20))
    )
    return Arm(name, seed, 1.0, folder)


def cells(table):
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]]


def test_each_arm_meets_the_control_of_its_seed(tmp_path):
    counts = ("mmi", 1, 10), ("risk", 1, 5), ("ctc", 1, 12), ("mmi", 2, 20), ("risk", 2, 5)
    rows = cells(as_text([arm(tmp_path, *row) for row in counts], "mmi", "risk"))
    assert [row[3] for row in rows] == ["10.00", "5.00", "12.00", "20.00", "5.00", "5.00"]
    assert [row[6] for row in rows] == ["", "-50.0%", "+20.0%", "", "-75.0%", "-66.7%"]


def test_repeating_a_result_does_not_narrow_its_interval(tmp_path):
    arms = [arm(tmp_path, name, seed, n) for seed in (1, 2) for name, n in (("a", 10), ("b", 5))]
    rows = cells(as_text(arms, "a", "b"))
    assert rows[-1][1] == "pooled" and rows[-1][5] == rows[1][5]
