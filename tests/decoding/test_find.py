"""`find`, with the demo's model on its generated speech."""

import json

import pytest
import soundfile

from tests.decoding.test_recognizer import say


@pytest.fixture
def find(cli, demo_run, tmp_path):
    def run(keywords, *arguments, encoding="utf-8", **options):
        (tmp_path / "keywords").write_text(keywords, encoding)
        files = "--keywords", tmp_path / "keywords"
        return cli("find", demo_run / "exp", *arguments, *files, **options)

    return run


def test_hits_are_the_spoken_keywords_at_their_true_times(find, demo_run):
    files = sorted((demo_run / "corpus" / "test").rglob("*.wav"))[:20]
    times = json.loads((demo_run / "corpus" / "word_times.json").read_text())["utterances"]
    phrase = " ".join(word["word"] for word in times[files[0].stem][1:3]).title()
    keywords, true = ["slowly", "Yellow", "SHAKES", "snail", "today", phrase], {}
    for path, keyword in ((path, keyword) for path in files for keyword in keywords):
        spoken, size = times[path.stem], len(keyword.split())
        for words in (spoken[first : first + size] for first in range(len(spoken))):
            if " ".join(word["word"] for word in words) == keyword.upper():
                true.setdefault((str(path), keyword), []).append((words[0], words[-1]))
    hits = [*map(json.loads, find("\n".join(keywords), *files, "--json").stdout.splitlines())]
    assert len(hits) >= 0.9 * sum(map(len, true.values())) > 5
    assert phrase in {hit["keyword"] for hit in hits}
    for hit in hits:
        assert any(
            abs(hit["start"] - first["start"]) < 0.15 and abs(hit["end"] - last["end"]) < 0.25
            for first, last in true[hit["file"], hit["keyword"]]
        )


def test_the_threshold_drops_the_doubtful_hits(find, demo_run):
    files = sorted((demo_run / "corpus" / "test").rglob("*.wav"))[:6]
    unsure = "--set=confidence_scale=0.1", "--set=confidence_beam=40", "--set=search_beam=40"

    def scores(threshold):
        rows = find("THE\nMY\nYOUR\nTHAT", *files, *unsure, f"--threshold={threshold}").stdout
        return sorted(float(row.split("\t")[3]) for row in rows.splitlines())

    every = scores(0)
    assert every[0] < every[-1] - 0.01
    assert scores(every[0] + 0.001) == [score for score in every if score > every[0] + 0.001]


def test_a_keyword_outside_the_lexicon_is_guessed_or_given(find, tmp_path):
    for name, word in {"snake": "S N EY K", "moat": "M OW T", "neither": "SNAIL"}.items():
        soundfile.write(
            tmp_path / f"{name}.wav", say(["MY", "GIRL", "FINDS", "THE", word], 1), 16000
        )
    (tmp_path / "words").write_text("Schlängel S N EY K\n", "latin-1")
    arguments = *sorted(tmp_path.glob("*.wav")), "--words", tmp_path / "words"
    keywords = "Schlängel\nmoat\n"
    assert "--encoding" in find(keywords, *arguments, encoding="latin-1", status=2).stderr
    result = find(keywords, *arguments, "--encoding=latin-1", encoding="latin-1")
    assert [row.split("\t")[::4] for row in result.stdout.splitlines()] == [
        [str(tmp_path / "moat.wav"), "moat"],
        [str(tmp_path / "snake.wav"), "Schlängel"],
    ]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ("# none\n", "has no phrases"),
        ("cat\nR2D2\n", "keywords:2: cannot guess how 'R2D2' is said"),
    ],
)
def test_bad_keywords_are_explained(find, keywords, message):
    assert message in find(keywords, "unread.wav", status=2).stderr
