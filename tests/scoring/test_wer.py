import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snowfall_like.scoring import wer
from snowfall_like.scoring.transcripts import read_speakers, read_transcripts

WORDS = st.lists(st.sampled_from("ABCD"), max_size=8)


@pytest.fixture
def score(cli, tmp_path):
    def score(ref, hyp, *options, status=0):
        (tmp_path / "ref").write_text(ref, encoding="utf-8")
        (tmp_path / "hyp").write_text(hyp, encoding="utf-8")
        return cli("score", tmp_path / "ref", tmp_path / "hyp", *options, status=status)

    return score


@given(st.lists(st.tuples(WORDS.filter(bool), WORDS), min_size=1, max_size=5))
def test_wer_equals_jiwers(pairs):
    jiwer = pytest.importorskip("jiwer")
    refs, hyps = ({str(n): pair[side] for n, pair in enumerate(pairs)} for side in (0, 1))
    expected = jiwer.process_words(*([" ".join(x) for x in s.values()] for s in (refs, hyps)))
    total = wer.score(refs, hyps)
    assert total.wer == pytest.approx(100 * expected.wer)
    # Alignments of equal cost may divide the errors differently, but agree on this.
    assert total.ins - total.dels == expected.insertions - expected.deletions


@given(WORDS, WORDS)
def test_an_alignment_holds_both_sides_and_has_the_scored_errors(ref, hyp):
    aligned = wer.align_words(ref, hyp)
    assert [[pair[side] for pair in aligned if pair[side]] for side in (0, 1)] == [ref, hyp]
    marks = [wer.operation(*pair) for pair in aligned]
    assert wer.score_utterance(ref, hyp) == wer.Score(len(ref), *map(marks.count, "IDS"))


def test_errors_are_pooled_whatever_the_order_and_with_empty_lines(score):
    files = "a A B C D E\nb A B\nc\nd A\n", "d A\nc X Y Z\nb\na A B X D E\n"
    result = score(*files)
    assert (result.stdout, result.stderr) == ("%WER 75.00 [ 6 / 8, 3 ins, 2 del, 1 sub ]\n", "")
    expected = {"wer": 75, "errors": 6, "words": 8, "ins": 3, "del": 2, "sub": 1}
    assert json.loads(score(*files, "--json").stdout) == expected


def test_a_missing_hypothesis_is_all_deletions_with_a_warning(score):
    result = score("a A\nlost A B C\n", "a A\na A\n")
    assert result.stdout == "%WER 75.00 [ 3 / 4, 0 ins, 3 del, 0 sub ]\n"
    assert result.stderr.startswith("warning: ") and "deletions: lost" in result.stderr


@pytest.mark.parametrize(
    ("ref", "hyp", "message"),
    [
        ("a A", "a A\nodd A", "hyp:2: 1 id(s) of the hypotheses have no reference: odd"),
        ("a A\na B", "a A", "ref:2: the id 'a' is here twice"),
        ("a\nb", "a A", "ref: the references have no words"),
        ("a" + " A" * 23_000, "a" + " B" * 23_000, "over the limit of 500,000,000"),
    ],
    ids=["no reference", "twice", "no words", "too long"],
)
def test_bad_input_is_named_and_nothing_is_written(ref, hyp, message, score, tmp_path):
    result = score(ref, hyp, "--alignments", tmp_path / "out", status=2)
    assert message in result.stderr and not result.stdout and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("ref", "hyp", "errors", "noted"),
    [
        ("École in Paris", "ÉCOLE IN PARIS", 0, True),
        ("A <UNK>", "A <unk>", 0, True),
        ("the US and us", "the us and US", 2, False),
        ("die maße die masse", "die masse die masse", 1, False),
    ],
)
def test_letter_case_counts_only_if_both_sides_mix_it(ref, hyp, errors, noted, score):
    result = score(f"a {ref}", f"a {hyp}", "--json")
    assert json.loads(result.stdout)["errors"] == errors
    assert ("case is ignored" in result.stderr) == noted


def test_alignments_file(score, tmp_path):
    files = "a THE =1+1 SAT ON <script>\nb\n", "a =1+1 SAT IN <script> X\nb\n"
    score(*files, "--alignments", tmp_path / "out")
    assert (tmp_path / "out").read_text().splitlines() == [
        "a ref THE =1+1 SAT ON <script> ***",
        "a hyp *** =1+1 SAT IN <script> X",
        "a op  D   C    C   S  C        I",
        "a #csid 3 1 1 1",
        *("b ref", "b hyp", "b op", "b #csid 0 0 0 0"),
    ]
    assert "overwrite" in score(*files, "--alignments", tmp_path / "ref", status=2).stderr


def test_a_scored_folder_scores_the_same_again(cli, tmp_path):
    refs, hyps = {"my file": ["A", "B"], "b": ["C"]}, {"my file": ["A"], "b": []}
    wer.write_scores(tmp_path, refs, hyps, {"my file": "Ann Lee"}, {"method": "x"})
    again = json.loads(cli("score", tmp_path / "ref.txt", tmp_path / "hyp.txt", "--json").stdout)
    assert (again["del"], again["words"]) == (2, 3)
    stored = json.loads((tmp_path / "wer.json").read_text())
    assert stored == {"format_version": 1, "method": "x", **again}
    assert read_transcripts(tmp_path / "hyp.txt") == {"b": [], "my%20file": ["A"]}
    assert read_speakers(tmp_path / "utt2spk") == {"b": "b", "my%20file": "Ann%20Lee"}
