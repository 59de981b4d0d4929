import pytest
from hypothesis import given
from hypothesis import strategies as st

from snowfall_like.base.letters import is_turkic
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.lm_text import read_sentences
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.lm.kneser_ney import train_ngram

WORDS = ["A", "a", "Cat", "cat,", "'tis", "dogs'", "it's", "3.5", "x-ray", "[noise]", "—", "ß", "İ"]
WORDS += ["[background", "noise]", "<i>", "</i>", "<UNK>"]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=4).map(" ".join), max_size=8))
def test_each_line_is_read_as_prepare_reads_it(write, lines):
    lines = ["The start", *lines]
    turkic = is_turkic(word for word in " ".join(lines).split() if word[0] not in "<[")
    expected = [words for line in lines if (words := normalise_text(line, turkic).split())]
    assert list(read_sentences([write("\n".join(lines))])) == expected


@pytest.mark.parametrize(
    ("text", "vocabulary", "expected"),
    [
        ("yes, no <UNK>", [], "yes no <unk>"),
        ("Yes, X-RAY x-ray!", ["X-RAY"], "YES X-RAY X RAY"),
        ("Yes, yes", ["yes"], "yes yes"),
        ("us US Other", ["us", "US"], "us US OTHER"),
    ],
)
def test_lower_case_text_and_the_vocabularys_spellings_stay(text, vocabulary, expected, write):
    assert list(read_sentences([write(text)], vocabulary)) == [expected.split()]


def test_punctuation_is_removed_with_a_warning_unless_it_is_kept(write, cli, tmp_path):
    def train(text, *options):
        result = cli("lm", "train", write(text), "--out", tmp_path / "lm", *options)
        return read_arpa(tmp_path / "lm").words[3:], "warning" in result.stderr

    assert train("Yes, no.\n***\n") == (["NO", "YES"], True)
    assert train("YES NO\n") == (["NO", "YES"], False)
    assert train("Yes, no.\n", "--keep-text") == (["Yes,", "no."], False)
    assert train("YES NO NO\n", "--vocabulary", write("YES", "words")) == (["YES"], True)


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_added_words_take_the_texts_case_and_a_share_of_the_probability(cli, write, tmp_path, case):
    (tmp_path / "words.txt").write_text("Zebra Z IY B R AH\nZEBRA(2) Z EH\ncat\nDog\n<s>\n<unk>\n")
    text, out = write(case("the cat\nthe cat\nthe dog\nthe cow\n")), tmp_path / "lm.arpa"
    cli("lm", "train", text, "--out", out, "--min-count", 2, "--add-words", tmp_path / "words.txt")
    model = read_arpa(out)
    assert model.words[3:] == case("cat dog the zebra").split()
    probabilities = 10.0 ** model.levels[0].log_probs
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)
    assert 0 < probabilities[-1] < probabilities[3:-1].min()


def test_cmudict_adds_only_words_that_a_normalised_text_can_hold(cli, write, tmp_path):
    cli("lm", "train", write("THE CAT\n"), "--out", tmp_path / "lm.arpa", "--add-words", "cmudict")
    words = set(read_arpa(tmp_path / "lm.arpa").words)
    assert "ZEBRA" in words and "A.M." not in words


def test_turkish_words_stay_distinct_and_match_in_either_case(tmp_path):
    (tmp_path / "text").write_text("İki kır, iki kir.\nBir KIR\n", "utf-8")
    capitals = [["İKİ", "KIR", "İKİ", "KİR"], ["BİR", "KIR"]]
    assert list(read_sentences([tmp_path / "text"])) == capitals
    small = [["iki", "kır", "iki", "kir"], ["bir", "kır"]]
    assert list(read_sentences([tmp_path / "text"], ["iki", "kır", "kir", "bir"])) == small
    for own, other in (capitals[0], small[0]), (small[0], capitals[0]):
        lexicon, model = Lexicon.from_entries((w, "a") for w in own), train_ngram([own], 1)
        assert [lexicon.resolve(word) for word in other] == own
        assert [model.words[model.word_id(word)] for word in other] == own
