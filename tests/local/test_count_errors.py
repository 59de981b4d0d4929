"""local/count_errors.py."""

from click.testing import CliRunner

from local.count_errors import main
from snowfall_like import Lang, Lexicon

SOUNDS = {"TO": "T UW", "TWO": "T UW", "IN": "IH N", "INTO": "IH N T UW", "GO": "G OW", "X": "K S"}


def test_each_run_of_errors_has_one_cause(tmp_path):
    Lang.build(Lexicon.from_entries(SOUNDS.items()), ["TO TWO IN INTO GO"]).save(tmp_path / "lang")
    (tmp_path / "ref.txt").write_text("a GO INTO GO X GO\nb TWO GO GO GO\n")
    (tmp_path / "hyp.txt").write_text("a GO IN TO GO IN TO IN GO\nb IN GO GO IN\n")
    table = CliRunner().invoke(main, [str(tmp_path / "lang"), str(tmp_path)]).output
    rows = [line.split("|")[1:3] for line in table.splitlines()[2:]]
    counts = {cause.strip(): int(count) for cause, count in rows}
    assert counts.pop("a word outside the LM") == 3
    assert counts == {"other words with the same tokens": 2, "other tokens": 2}
