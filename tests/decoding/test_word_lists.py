"""New words and boosts, against a graph composed with those words and a count of the phrases."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from snowfall_like import Decoder, InputError, Lang, Lexicon
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.search import Search
from snowfall_like.decoding.vocabulary.biased_graph import flattened
from snowfall_like.decoding.vocabulary.keywords import Keywords
from snowfall_like.decoding.vocabulary.word_lists import list_lines, read_phrases
from snowfall_like.lang.spelling import letter_lexicon
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram

TEXT = ["WE SEE A CAT", "A CAT SAT", "WE SAT", "SEE A SEAT", "CAT'S TEA"]
TOKENS = ["<pad>", "|", *"ACESTW'"]
WIDE = {"search_beam": 1000.0, "output_beam": 12.0, "lm_scale": 1.0}
STORED = Path(__file__).parents[1] / "compatibility"


@pytest.fixture(scope="module")
def lang():
    return Lang.build(TOKENS, TEXT, open_vocabulary=False)


def spoken(text, tokens=TOKENS, doubt=None):
    """`doubt` gives a letter a rival, which is 0.3 behind."""
    frames = [f for letter in text.replace(" ", "|") for f in (tokens.index(letter), 0)]
    scores = 30.0 * (np.eye(len(tokens), dtype=np.float32)[frames] - 1)
    for place, rival in (doubt or {}).items():
        scores[2 * place, tokens.index(rival)] = -0.3
    return scores


def noise(lang, frames, seed):
    return 3 * np.random.default_rng(seed).standard_normal((frames, len(lang.tokens)), np.float32)


def best(graph, scores):
    return Search(graph, SearchConfig(**WIDE)).advance(scores).best_path()


@pytest.mark.parametrize(
    ("kind", "topology"),
    [*product(["separator", "marks"], ["standard", "modified"]), ("v1", None), ("v2", None)],
)
def test_new_words_score_as_in_a_graph_that_is_composed_with_them(kind, topology):
    if kind in ("v1", "v2"):
        plain = Lang.load(STORED / kind / "exp" / "lang")
        new = [f"NEW{'X' * n} {' '.join(plain.tokens[n : 2 * n])}" for n in (1, 2, 3)]
    else:
        tokens = TOKENS if kind == "separator" else letter_lexicon(" ".join(TEXT).split())
        plain = Lang.build(tokens, TEXT, topology=topology, open_vocabulary=False)
        new = ["TAT", "AT", "T", "EE", "WET"]
    biased = Decoder(plain, words=new).lang
    added = np.arange(len(plain.words), len(biased.words))
    grammar = plain.grammar.with_unigrams(added, -math.log(len(biased.words)))
    layout = plain.topology, plain.separator
    composed = Lang(biased.lexicon, biased.words, grammar, plain.lm, *layout).search_graph()
    said = set()
    for seed in range(30):
        scores = noise(plain, 5 + seed, seed)
        expected = best(composed, scores)
        for graph in biased.search_graph(), flattened(biased.search_graph()):
            found = best(graph, scores)
            assert found.score == pytest.approx(expected.score, abs=1e-3)
            assert found.tokens.tolist() == expected.tokens.tolist()
        said.update(found.words)
    assert len(said & {*added}) > 1


@pytest.mark.parametrize("method", ["best-path", "lattice-rescore"])
def test_each_whole_phrase_gains_its_weight_for_each_word_and_nothing_else_does(tmp_path, method):
    rng = np.random.default_rng(0)
    text = [rng.choice([*"ABC"], 5).tolist() for _ in range(60)]
    lexicon = Lexicon.from_entries((word, [word]) for word in "ABC")
    lang = Lang.build(lexicon, train_ngram(text[:20], 2))
    write_arpa(train_ngram(text, 3), tmp_path / "lm.arpa")
    settings = WIDE | {"method": method, "rescore_lm": tmp_path / "lm.arpa", "max_histories": 999}
    weights = {"A B": 0.4, "A B C": 0.3, "B C A A": 0.5, "C": 0.2, "B B": 0.6, "A A B A": 0.7}
    plain, boosted = Decoder(lang, **settings), Decoder(lang, boost=weights, **settings)
    gains = set()
    for seed in range(8):
        scores = noise(lang, 9, seed)
        before = {each.words: each.score for each in plain.lattice(scores).nbest(3000)}
        listed = boosted.lattice(scores).nbest(20)
        for each in listed:
            gain = sum(
                weight * len(phrase.split())
                for phrase, weight in weights.items()
                for first in range(len(each.words))
                if " ".join(each.words[first:]).startswith(phrase)
            )
            assert each.score - before[each.words] == pytest.approx(gain, abs=2e-3)
            gains.add(round(gain, 3))
        assert boosted.decode([scores])[0].text == " ".join(
            w for w in listed[0].words if w != "<UNK>"
        )
    assert 0 in gains and len(gains) > 10


def test_half_a_phrase_cannot_push_the_right_words_out_of_the_beam(lang):
    scores = spoken("WE SEE A SAT SAT")
    decoder = Decoder(lang, lm_scale=1, search_beam=8, min_active=0)
    scores[18, TOKENS.index("C")] = -7
    assert decoder.decode([scores], boost=["a cat tea :9"])[0].text == "WE SEE A SAT SAT"
    assert decoder.decode([scores], boost=["a cat sat :9"])[0].text == "WE SEE A CAT SAT"


@pytest.mark.parametrize("method", ["best-path", "nbest-rescore", "consensus"])
def test_lists_hold_for_one_call_on_any_thread(lang, tmp_path, method):
    write_arpa(train_ngram([line.split() for line in TEXT], 3), tmp_path / "lm.arpa")
    settings = {"method": method, "rescore_lm": tmp_path / "lm.arpa", "words": ["wet"]}
    decoder = Decoder(lang, frame_seconds=0.5, onset_lag_seconds=0, **settings)
    scores = spoken("WE SEE WET WASTE", doubt={11: "T", 12: "E"})

    def decode(word):
        (found,) = decoder.decode([scores], boost=word and [word], confidence=True)
        assert [word.start for word in found.words[:3]] == [0, 3, 7]
        return found.text

    plain, names = decode(None), ["Waste", "taste", None, "WESTE", "teste"] * 8
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(decode, names))
    assert found == [f"WE SEE WET {name.upper()}" if name else plain for name in names]
    assert plain.startswith("WE SEE WET") and "STE" not in plain


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize(
    ("name", "line", "said", "written"),
    [
        ("boost", "Waste,", "WASTE", "WASTE"),
        ("boost", "“sweet-tea.”", "SWEET TEA", "SWEET TEA"),
        ("boost", "wasteﬆ’s", "WASTEST'S", "WASTEST'S"),
        ("words", "Waste,", "WASTE", "WASTE"),
        ("words", "West East", "EAST WEST", "EAST WEST"),
        ("words", "Tweet A", "TWEET", "TWEET"),
        ("words", "Tessé", "TESSE", "TESSÉ"),
        ("words", "Ça, s a", "SA", "ÇA"),
        ("words", "c++ 0.5 C E E", "CEE", "C++"),
        ("words", "r2-d2 A T T", "ATT", "R2-D2"),
    ],
)
def test_a_list_is_read_as_transcripts_are(case, name, line, said, written):
    decoder = Decoder(Lang.build(TOKENS, map(case, TEXT), open_vocabulary=False))
    (found,) = decoder.decode([spoken(f"WE SEE {said} SAT")], **{name: [line]})
    assert found.text == case(f"WE SEE {written} SAT")


def test_keywords_are_found_as_typed_though_the_lexicon_has_them_with_their_signs():
    lexicon = letter_lexicon([*" ".join(TEXT).split(), "SEE-A", "CAT."])
    typed = ["cat.", "See-a", "cat’s tea", "--"]
    decoder = Decoder(Lang.build(lexicon, TEXT), frame_seconds=0.02, boost=typed)
    scores = spoken("▁WE▁SEE▁A▁CAT▁CAT'S▁TEA", lexicon.tokens)
    (found,) = decoder.decode([scores], confidence=True)
    hits = Keywords(list_lines(typed, "boost"), decoder.vocabulary).hits(found)
    assert [hit.keyword for hit in hits] == ["See-a", "cat.", "cat’s tea"]


def test_keywords_are_found_though_the_model_writes_punctuation():
    tokens, typed = [*TOKENS, *",-."], ["cat", "see a", "sea"]
    decoder = Decoder(Lang.build(tokens), frame_seconds=0.02, boost=typed)
    (found,) = decoder.decode([spoken("WE SEE-A CAT, A SEAT.", tokens)], confidence=True)
    hits = Keywords(list_lines(typed, "boost"), decoder.vocabulary).hits(found)
    assert [hit.keyword for hit in hits] == ["see a", "cat"]


@pytest.mark.parametrize("by_command", [False, True])
def test_an_lm_gives_way_to_new_words_as_far_as_its_own_were_rare(by_command, cli, tmp_path):
    scores = spoken("WE SEE A CATS")
    scores[2 * 12, 0] = -4  # the S is 98% sure
    (tmp_path / "tokens").write_text("\n".join(TOKENS))
    every_order = [" ".join(words) for words in product(["WE", "SEE", "A", "CAT"], repeat=2)]
    for text, expected in (["WE SEE", "A CAT"], "WE SEE A CATS"), (every_order, "WE SEE A CAT"):
        write_arpa(train_ngram([line.split() for line in text], 2), arpa := tmp_path / "lm")
        if by_command:
            cli("lang", "--tokens", tmp_path / "tokens", "--arpa", arpa, "--out", tmp_path / "lang")
        lang = Lang.load(tmp_path / "lang") if by_command else Lang.build(TOKENS, arpa)
        assert Decoder(lang).decode([scores])[0].text == expected


def test_a_word_is_spelt_though_the_lm_expects_its_first_ten_letters():
    decoder = Decoder(Lang.build(TOKENS, ["WE SEE SWEETCASTE", "A CAT"] * 9))
    assert decoder.decode([spoken("WE SEE SWEETCASTES")])[0].text == "WE SEE SWEETCASTES"


def test_without_an_lm_a_list_changes_only_its_own_words():
    decoder = Decoder(Lang.build(TOKENS))
    scores = spoken("A TASTE CATS EAT TESSA", doubt={17: "W"})
    scores[2 * 11, 0] = -0.1  # were spelling to cost anything, this letter would be dropped
    assert decoder.decode([scores])[0].text == "A TASTE CATS EAT TESSA"
    assert decoder.decode([scores], words=["Wessa"])[0].text == "A TASTE CATS EAT WESSA"


def test_times_are_those_of_the_scores_as_they_were_and_survive_pickling(lang):
    decoder, scores = Decoder(lang, frame_seconds=0.02), spoken("WE SAT")
    scores[1, TOKENS.index("W")] = -0.5
    (late,), (early,) = decoder.decode([scores]), decoder.decode([scores])
    words = early.words
    scores[:] = 0
    assert pickle.loads(pickle.dumps(late)) == early == replace(late, words=words)
    assert words[0].start > 0 and replace(late, words=words[1:]).text == "SAT"


def test_the_forms_of_a_boost_file(tmp_path):
    (path := tmp_path / "boost").write_text(
        "# names\nNEW YORK\nROUTE 66\nA  B :3\nC\tD\t0.5\nE\tF\n12:30\n"
    )
    assert {text: weight for text, weight, _ in read_phrases(list_lines(path, "boost"))} == {
        **dict.fromkeys(["NEW YORK", "ROUTE 66", "E F", "12:30"], 2.0),
        **{"A B": 3.0, "C D": 0.5},
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("words", "\n", "words: the file has no words"),
        ("words", "WASTE\nZOO\n", "words:2: the model's tokens cannot spell 'ZOO'"),
        ("words", "WASTE W QQ\n", "words:1: 'QQ' in 'WASTE' is not in the token table"),
        ("words", "<eps> A A\n", "words:1: '<eps>' is a symbol"),
        ("boost", "# none\n", "boost: the file has no phrases"),
        ("boost", "CAT\nA CAT :much\n", "boost:2: the weight 'much'"),
        ("boost", "A CAT :-1\n", "boost:1: the weight '-1'"),
        ("boost", "A ZOO\n", "boost:1: the model's tokens cannot spell 'ZOO'"),
    ],
)
def test_a_bad_line_is_named(lang, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        Decoder(lang, **{name: tmp_path / name})


@pytest.mark.parametrize(("boost", "message"), [("A CAT", "give a list"), ([3], "boost holds 3")])
def test_what_is_no_list_of_strings_is_refused(lang, boost, message):
    with pytest.raises(InputError, match=message):
        Decoder(lang).decode([spoken("A")], boost=boost)
