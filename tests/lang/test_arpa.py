import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snowfall_like.base.errors import InputError
from snowfall_like.lm import arpa, arpa_scan
from snowfall_like.lm.arpa import read_arpa, write_arpa
from snowfall_like.lm.kneser_ney import train_ngram

CLEAN = """\\data\\
ngram 1=5
ngram 2=3
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-2\t<unk>
-0.25\tA\t-0.125
-0.75\tB\t0

\\2-grams:
-0.1\t<s> A\t-0.3
-0.2\tA B
-0.4\tB </s>

\\3-grams:
-0.05\t<s> A B

\\end\\
"""
# Worked out by hand, word by word.
SCORES = {
    "A B": -0.1 - 0.05 - 0.4,
    "A A": -0.1 + (-0.3 - 0.125 - 0.25) + (-0.125 - 1),
    "B STRANGE": (-0.5 - 0.75) - 2 - 1,
    "": -0.5 - 1,
}


def scores(model):
    return {text: model.score(text.split()) for text in SCORES}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\t", " "),
        "Made by a tool\nthat writes \\data\\ and \\end\\ in its notes\n\n" + CLEAN + "more notes",
        CLEAN.replace("\t0\n", "\n"),
        CLEAN.replace("-99", "-inf"),
        CLEAN.replace("-99", "0"),
        CLEAN.replace("-0.05", "-5E-2").replace("=", " =   "),
        CLEAN.replace("3=1", "3=1\nngram 4=0").replace("\\end", "\\4-grams:\n\\end"),
        CLEAN.replace("3=1", "3=1\nngram 4=0"),
        CLEAN.replace("-0.2\tA B\n-0.4\tB </s>", "-0.4\tB </s>\n-0.2\tA B"),
        CLEAN.upper(),
        CLEAN.lower(),
    ],
    ids=lambda text: "",
)
def test_forms_of_the_clean_file(text, write):
    model = read_arpa(write(text))
    assert model.counts == [5, 3, 1]
    assert scores(model) == pytest.approx(SCORES)


def test_back_off_applies_under_an_empty_top_order(write):
    model = read_arpa(write(CLEAN.replace("3=1", "3=0").replace("-0.05\t<s> A B\n", "")))
    assert model.score(["A", "B"]) == pytest.approx(-0.1 + (-0.3 - 0.2) - 0.4)


def test_unigrams_only(write):
    text = "\\data\\\nngram 1=3\n\\1-grams:\n-0.5 A -3\n-inf B\n-1 </s>\n\\end\\\n"
    model = read_arpa(write(text))
    assert [model.score(["A", "A"]), model.score(["B"])] == [-2, -100]
    result = model.perplexity([["A", "STRANGE"]])
    assert (result.logprob, result.oov) == (-1.5, 1)
    assert result.perplexity == pytest.approx(10**0.75)


def test_an_ngram_whose_context_was_pruned_away(write):
    text = CLEAN.replace("2=3", "2=2").replace("-0.1\t<s> A\t-0.3\n", "")
    model = read_arpa(write(text))
    assert model.score(["A", "B"]) == pytest.approx((-0.5 - 0.25) - 0.05 - 0.4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\end\\\n", "", "file:20: the file is cut short"),
        ("2=3", "2=4", "file:18: the header gives 4 2-grams and the file has 3"),
        ("3=1", "3=0", "the header gives 0 3-grams and the file has 1"),
        ("3=1", "900=1", "file:4: the order must be from 1 to 32"),
        ("ngram 3=1\n", "", "file:17: \\3-grams: is out of order or not in the header"),
        ("\\data\\", "", "not an ARPA file"),
        ("-0.2\tA B", "-0.2\tA", "file:15: expected a log10 probability"),
        ("-0.2\tA B", "0.2\tA B", "file:15: expected a log10 probability"),
        ("-0.2\tA B", "nan\tA B", "file:15: expected a log10 probability"),
        ("-0.2\tA B", "-0.2\tA C", "file:15: the word 'C' is not among the 1-grams"),
        ("\tB </s>", "\tA B", "file:16: the n-gram 'A B' is listed twice"),
        ("\t<unk>", "\tA", "file:10: the word 'A' is listed twice"),
    ],
)
def test_bad_files_are_named(old, new, message, write, cli):
    files = write(CLEAN.replace(old, new)), write("A B", "text")
    assert message in cli("lm", "ppl", *files, status=2).stderr


def test_a_file_cut_anywhere_is_refused(write):
    for length in range(len(CLEAN) - 1):
        with pytest.raises(InputError):
            read_arpa(write(CLEAN[:length]))


def test_no_word_shared_with_the_lexicon(write, cli, tmp_path):
    files = "--arpa", write(CLEAN), "--lexicon", write("<unk> spn\nC k", "lexicon")
    assert "shares no word" in cli("lang", *files, "--out", tmp_path / "lang", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_ppl_command(write, cli):
    files = write(CLEAN), write("<s> a b </s>\nB STRANGE\n", "text")
    result = cli("lm", "ppl", *files, "--json")
    total = SCORES["A B"] + SCORES["B STRANGE"]
    expected = {"logprob": total, "words": 4, "oov": 1, "sentences": 2}
    expected |= {"perplexity": 10 ** (-total / 6), "perplexity_without_oov": 10 ** (2.8 / 5)}
    assert json.loads(result.stdout) == pytest.approx(expected)
    assert "2 words of the text were matched to the model in another letter case" in result.stderr
    assert cli("lm", "ppl", *files).stdout.startswith("perplexity 6.31 (3.63 without OOVs)")


def test_the_compiled_scanner_reads_what_the_line_parser_reads(corpus, tmp_path, monkeypatch):
    path = tmp_path / "lm.arpa"
    write_arpa(train_ngram([[word + "é" for word in words] for words in corpus[0]]), path)
    plain = read_arpa(path)
    monkeypatch.setattr(arpa, "SCANNER_ROWS", 0)
    for ours, theirs in zip(read_arpa(path).levels, plain.levels, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6)
    scanner = arpa_scan.Scanner({"A": 0, "é": 1})
    ngrams, log_probs, backoffs = scanner.scan("-1.5e-05\té A\t.25\n\n-2 A A\n", 2)
    assert ngrams.tolist() == [[1, 0], [0, 0]] and backoffs.tolist() == [0.25, 0]
    assert log_probs.tolist() == pytest.approx([-1.5e-5, -2])
    for odd in ("-inf A A", "-1 A", "-1 A B", "-1 A A 0 0", "1 A A", "- A A", "-1 A\xa0A"):
        assert scanner.scan(odd + "\n", 2) is None, odd


JUNK = [b"", b"\n", b" ", b"A", b"<s>", b"0", b"-", b"e99", b"inf", b"\xff", b"\\2-grams:\n"]
EDITS = st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 3), st.sampled_from(JUNK))


@settings(max_examples=200)
@given(st.just(CLEAN.encode()) | st.binary(), st.lists(EDITS, max_size=2))
def test_any_bytes_give_a_model_or_an_input_error(write, content, edits):
    for place, length, junk in edits:
        content = content[:place] + junk + content[place + length :]
    path = write(content)
    try:
        model = read_arpa(path)
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert np.isfinite(list(scores(model).values())).all()


NGRAMS = [ngram for n in (2, 3, 4) for ngram in product(["<s>", "A", "B"], repeat=n)]


@given(st.sets(st.sampled_from(NGRAMS), max_size=25))
def test_any_set_of_ngrams_scores_by_the_definition_of_back_off(write, ngrams):
    random = np.random.default_rng(0)
    ngrams = [("<s>",), ("</s>",), ("A",), ("B",), *sorted(ngrams)]
    table = {ngram: -random.integers(1, 64, 2) / 16 for ngram in ngrams}
    lines = ["\\data\\", *(f"ngram {n}={sum(len(g) == n for g in table)}" for n in (1, 2, 3, 4))]
    for n in (1, 2, 3, 4):
        lines.append(f"\\{n}-grams:")
        lines += [f"{p} {' '.join(g)} {b}" for g, (p, b) in table.items() if len(g) == n]
    model = read_arpa(write("\n".join([*lines, "\\end\\"])))

    def log_prob(ngram):
        if ngram in table:
            return table[ngram][0]
        return table.get(ngram[:-1], (0, 0))[1] + log_prob(ngram[1:])

    for words in product("AB", repeat=4):
        marked = ("<s>", *words, "</s>")
        expected = sum(log_prob(marked[:end][-4:]) for end in range(2, 7))
        assert model.score(words) == model.perplexity([words]).logprob == expected


@pytest.mark.parametrize("scanner_rows", [0, 99])
@pytest.mark.parametrize("gap", ["\t", " "])
def test_a_no_break_space_inside_a_word(gap, scanner_rows, write, monkeypatch):
    monkeypatch.setattr(arpa, "SCANNER_ROWS", scanner_rows)
    model = read_arpa(write(CLEAN.replace("B", "10\xa0000").replace("\t", gap)))
    assert model.words == ["<s>", "</s>", "<unk>", "A", "10_000"]
    assert model.score(["A", "10_000"]) == pytest.approx(SCORES["A B"])


@pytest.mark.parametrize("scanner_rows", [0, 99])
def test_a_word_both_composed_and_decomposed_is_one_word(scanner_rows, write, monkeypatch):
    monkeypatch.setattr(arpa, "SCANNER_ROWS", scanner_rows)
    unigrams = "-99 <s>\n-1 </s>\n-2 X -0.7\n-1 A\n-1 Y -0.5\n"
    bigrams = "-1 A X\n-1 A Y\n-0.3 X A\n-0.6 Y A\n-0.2 X </s>\n"
    text = f"\\data\\\nngram 1=5\nngram 2=5\n\\1-grams:\n{unigrams}\\2-grams:\n{bigrams}\\end\\\n"
    model = read_arpa(write(text.replace("X", "cafe\u0301").replace("Y", "café")))
    assert model.words == ["<s>", "</s>", "café", "A"] and model.counts == [4, 3]
    assert model.score(["A", "café"]) == pytest.approx(-1 + np.log10(0.2) - 0.2)
    assert model.score(["café", "A"]) == pytest.approx(np.log10(0.11) - 0.3 - 1)
    assert model.score(["café", "café"]) == pytest.approx(2 * np.log10(0.11) - 0.5 - 0.2)
