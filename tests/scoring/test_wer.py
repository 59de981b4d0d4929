import json
import random
import re
import shutil
import subprocess
import sys

import kaldialign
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
    kaldi = kaldialign.edit_distance(ref, hyp) if ref else {"ins": len(hyp), "del": 0, "sub": 0}
    assert [*map(marks.count, "IDS")] == [kaldi["ins"], kaldi["del"], kaldi["sub"]]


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
        ("A (a)\nB (b)\nC", "A (a)", "ref:3: expected `WORDS (ID)`"),
        ("{ A / B (a)", "A (a)", "ref:1: the braces of the alternatives"),
        ("f 1 ann 0.0 1.0 A", "f 1 0.1 0.2 A\nf 1 0.3 0.2 A\nf 1 0.5", "hyp:3: expected `FILE"),
        ("f 1 ann 0.0 1.0 A", "g 1 0.1 0.2 A", "have no reference: g-1"),
    ],
    ids=["no reference", "twice", "no words", "trn", "alternatives", "ctm", "other file"],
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
    assert stored == {"format_version": 1, "unit": "word", "method": "x", **again}
    assert read_transcripts(tmp_path / "hyp.txt") == {"b": [], "my%20file": ["A"]}
    assert read_speakers(tmp_path / "utt2spk") == {"b": "b", "my%20file": "Ann%20Lee"}


@pytest.mark.parametrize(
    ("hyp", "line"),
    [
        ("今天天气很好 我们去公圆玩吧", "%CER 7.69 [ 1 / 13, 0 ins, 0 del, 1 sub ]"),
        ("今天 天气 很好 我们 去 公园 玩吧", "%CER 0.00 [ 0 / 13, 0 ins, 0 del, 0 sub ]"),
        ("今天天气很好 我们去公 <UNK> 玩吧", "%CER 7.69 [ 1 / 13, 0 ins, 0 del, 1 sub ]"),
    ],
)
def test_characters_are_scored_without_spaces_and_words_warn(hyp, line, score):
    files = "a 今天天气很好 我们去公园玩吧", f"a {hyp}"
    result = score(*files, "--unit", "char")
    assert (result.stdout, result.stderr) == (line + "\n", "")
    figures = json.loads(score(*files, "--unit", "char", "--json").stdout)
    assert figures["wer"] == pytest.approx(float(line.split()[1]), abs=0.005)
    assert "--unit char" in score(*files).stderr


KALDI = "u1 THE CAT (UH) SAT\nu2 THE DOG\nu3 GO\n", "u1 THE HAT SAT\nu2 THE DOG RAN\nu3\n"
TRN = (
    ";; a comment\nTHE CAT (UH) SAT (u1)\n<s> THE DOG </s>\t(u2) \nGO(u3)\n",
    "(u3)\nTHE HAT SAT (u1 -1234)\nTHE DOG RAN (u2)\n",
)
STM = """;; LABEL "O" "Overall"
talk A ann 4.0 6.0 <o,f0,female> THE DOG
talk A ann 0.0 2.0 <o,f0,female> THE CAT (UH) SAT
talk A gap 2.0 4.0 IGNORE_TIME_SEGMENT_IN_SCORING
talk B 1272 0 9 GO
"""
CTM = """talk 1 0.1 0.3 THE 0.9
talk 1 1.8 0.3 SAT 1
talk 1 0.5 0.3 HAT 0.4
talk 1 2.5 0.3 MUSIC 0.4
talk 1 3.9 0.3 THE
talk 1 5 0.3 DOG
talk 1 7.0 0.3 RAN
"""


@pytest.mark.parametrize(
    "files",
    [KALDI, TRN, (TRN[0], KALDI[1]), (STM, CTM), (STM, "talk THE HAT SAT THE DOG RAN")],
    ids=["kaldi", "trn", "trn and kaldi", "stm and ctm", "stm and kaldi"],
)
def test_sclites_files_score_as_kaldis(files, score):
    figures = json.loads(score(*files, "--json").stdout)
    # Without times, RAN is taken for the GO of the other channel.
    assert (figures["errors"], figures["words"]) == (3 if "talk THE" in files[1] else 4, 7)


def test_a_right_word_in_the_wrong_segment_is_wrong(score):
    stm = "f 1 ann 0.0 1.0 A B\nf 1 ann 1.0 2.0 C\n"
    ctm = "f 1 0.1 0.2 A\nf 1 0.95 0.2 B\nf 1 1.5 0.2 C\n"
    assert "[ 2 / 3, 1 ins, 1 del, 0 sub ]" in score(stm, ctm).stdout
    assert "[ 0 / 3" in score("f A B C", ctm).stdout


def test_an_stm_may_begin_with_the_unknown_word_in_place_of_labels(score):
    assert "[ 1 / 2, 0 ins, 1 del" in score("f 1 ann 0.0 1.0 <unk> A", "f 1 0.5 0.2 A").stdout


@pytest.mark.parametrize(
    "text",
    ["a YES (laughs)\nb NO (laughs)\n", "a 1 2 3 4\nb 5 6 7 8.5\n", "a PAY ME 1.5 2 TIMES\n"],
)
def test_kaldi_files_that_resemble_sclites_stay_kaldis(text, tmp_path):
    (tmp_path / "text").write_text(text)
    assert read_transcripts(tmp_path / "text") == {x[0]: x.split()[1:] for x in text.splitlines()}


def as_json(key, **texts):
    return "\n".join(json.dumps({"audio_filepath": k, key: text}) for k, text in texts.items())


@pytest.mark.parametrize(
    ("ref", "hyp", "options", "expected"),
    [
        ("the cat sat on\nmy old mat", "the cat sat in\nmy old mat", ["--no-ids"], (1, 7)),
        ("the cat sat\nthe dog", "the cat sat\nthe fog", [], (1, 5)),
        ("go on\nno more\nstop", "so on\n\nstop", [], (3, 5)),
        ("ann go on\nbob no", "bob no\nann so on", [], (1, 3)),
        ("ann go on\nbob no", "ann so on\nbob no", ["--ids"], (1, 3)),
        (as_json("text", a="go on", b="no"), as_json("pred_text", b="no", a="so on"), [], (1, 3)),
        (json.dumps({"u1": "go on", "u2": "no"}, indent=1), "u2 no\nu1 so on", [], (1, 3)),
        ('[{"id": "u1", "text": "cafe\\u0301"}]', '{"u1": "café"}', [], (0, 1)),
        ("u1 Yes, my well-known Lord.", "u1 yes my well known lord", [], (0, 5)),
        ("u1 yes my lord", "u1 “Yes, my word!”", [], (1, 3)),
        ("u1 yes, my lord.", "u1 yes. my lord.", [], (1, 3)),
        ("u1 İKİ KIR", "u1 iki kır", [], (0, 2)),
        ("u1 İKİ KIR", "u1 iki kir", [], (1, 2)),
        ("u1 STRAßE", "u1 Straße", [], (0, 1)),
    ],
)
def test_other_forms_have_the_right_rate(ref, hyp, options, expected, score):
    figures = json.loads(score(ref, hyp, "--json", *options).stdout)
    assert (figures["errors"], figures["words"]) == expected


@pytest.mark.parametrize(
    ("ref", "hyp", "message"),
    [
        ("the cat sat on\nmy old mat", "the cat sat in\nmy old mat", "--ids or --no-ids"),
        ("go on\nno more", "so on", "seem to have no ids, and there are 1 here and 2"),
        ("id,text\nu1,go on", "id,text\nu1,so on", "ref: is a table"),
        ("u1 go", "1\n00:00:01,000 --> 00:00:02,000\ngo", "hyp: is a subtitle file"),
        ('{"id": "u1"}', "u1 go", "ref:1: there is no text"),
        ("f 1 ann 0.0 1.0 A", "f 1 * * <ALT_BEGIN>\nf 1 0.1 0.2 A", "hyp:2: <ALT_BEGIN> and"),
    ],
)
def test_no_format_is_taken_for_another(ref, hyp, message, score):
    assert message in score(ref, hyp, status=2).stderr


ALTERNATIVES = """talk a 0.1 0.2 a
talk a * * <ALT_BEGIN>
talk a 0.5 0.2 x
talk a 0.7 0.2 y
talk a * * <ALT>
talk a 0.5 0.4 b
talk a * * <ALT_END>
talk a 1.2 0.1 @
talk a * * <ALT_BEGIN>
talk a 1.5 0.2 x
talk a 2.1 0.2 y
talk a * * <ALT>
talk a 1.5 0.4 c
talk a * * <ALT_END>
talk a 3.5 0.2 F
"""


# The figures are those of sclite 2.10, which is asked again where it is installed.
@pytest.mark.parametrize(
    ("kinds", "ref", "hyp", "expected"),
    [
        ("trn trn", "a @ B { uh / @ } c (Spk-U1)", "A b c @ (spk-u1)", (0, 3)),
        ("trn trn", "{ x y / { p / q } } and/or {a/b} (s-1)", "q and/or b (s-1)", (0, 3)),
        ("trn trn", "{ uh / @ } k there (s-1)", "um k { their / there } (s-1)", (1, 2)),
        ("trn trn", "Hello, there (uh) (s-1)", "hello there (s-1)", (2, 3)),
        ("stm ctm", "Talk A ann 0.0 2 a b @\nTalk A ann 2.0 4 c { d / @ } e", ALTERNATIVES, (1, 4)),
        ("trn trn", "a b c d e (s-1)", "d e x y z (s-1)", (6, 5)),
    ],
    ids=range(6),
)
def test_sclites_null_word_ids_and_alternatives(kinds, ref, hyp, expected, score, tmp_path):
    figures = json.loads(score(ref + "\n", hyp.strip() + "\n", "--json").stdout)
    assert (figures["errors"], figures["words"]) == expected
    if shutil.which("sctk"):
        left, right = kinds.split()
        command = f"sctk sclite -r ref {left} -h hyp {right} -i rm -o pra stdout".split()
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        rows = re.findall(r"#I\) (\d+) (\d+) (\d+) (\d+)", output)
        right, subs, dels, ins = (sum(map(int, column)) for column in zip(*rows, strict=True))
        assert (subs + dels + ins, right + subs + dels) == expected


def test_sclites_formats_get_sclites_three_kinds_of_error(score):
    chance = random.Random(0)
    said = [" ".join(chance.choices("abcdefg", k=chance.randint(1, 14))) for _ in range(4000)]
    ref, hyp = ("".join(f"{said[n + i]} (s_{i})\n" for i in range(2000)) for n in (0, 2000))
    assert "/ 14799, 5688 ins, 5267 del, 4567 sub" in score(ref, hyp).stdout  # from sclite 2.10


def test_the_shape_of_an_apostrophe_does_not_count_and_punctuation_on_both_sides_warns(score):
    assert "[ 0 / 2," in score("u1 it\u2019s fine\n", "u1 it's fine\n").stdout
    done = score("u1 Hello, my world.\n", "u1 Hello my world.\n")
    assert "[ 1 / 3," in done.stdout and "both sides have punctuation" in done.stderr


def noisy_pair(length):
    chance = random.Random(0)
    ref = [f"W{chance.randrange(50)}" for _ in range(length)]
    return ref, [w for word in ref for w in chance.choice([[word]] * 7 + [[], ["X"], [word, "Y"]])]


def test_a_long_alignment_holds_both_sides_and_has_the_fewest_errors():
    ref, hyp = noisy_pair(1500)
    aligned = wer.align_words(ref, hyp)
    assert [[pair[side] for pair in aligned if pair[side]] for side in (0, 1)] == [ref, hyp]
    assert sum(a != b for a, b in aligned) == kaldialign.edit_distance(ref, hyp)["total"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_an_utterance_of_20000_words_is_aligned_in_little_memory(tmp_path):
    for name, words in zip(("ref", "hyp"), noisy_pair(20_000), strict=True):
        (tmp_path / name).write_text(" ".join(["a", *words]))
    script = (
        "import sys; from snowfall_like.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = ["score", tmp_path / "ref", tmp_path / "hyp", "--alignments", tmp_path / "out"]
    output = subprocess.check_output([sys.executable, "-c", script, *command], text=True)
    assert "/ 20000" in output and int(output.split()[-1]) < 120_000  # kB; a full table is 1.6 GB
