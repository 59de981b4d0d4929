"""The decoding graph against enumeration of word sequences, and against the textbook recipe."""

import math
from functools import cache
from itertools import groupby, product

import numpy as np
import pytest

from snowfall_like import Lang
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.search import Search
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.lm.kneser_ney import train_ngram

ENTRIES = [
    ("A", "a"),  # a prefix of others
    ("AB", "a b"),
    ("ABBE", "a b"),  # a homophone
    ("ABBA", "a b b a"),  # a doubled token
    ("#HASH", "c a", 0.75),
    ("#HASH", "c", 0.25),
    ("CAB", "c a b c"),
    ("UNWRITTEN", "b"),
]
WRITTEN = ["A", "AB", "ABBE", "ABBA", "#HASH", "CAB"]
WIDE = SearchConfig(search_beam=1e4, output_beam=1e4, max_active=10**6)
LN_10 = math.log(10)


def random_model(order, seed, **options):
    rng = np.random.default_rng(seed)
    text = [list(rng.choice([*WRITTEN, "UNSPOKEN"], rng.integers(1, 5))) for _ in range(30)]
    return train_ngram([[str(word) for word in words] for words in text], order, **options)


def arpa_scorer(path):
    """The best score of a sentence if any back-off may be taken, from the file's own lines."""
    import gzip

    table = {}
    for line in gzip.decompress(path.read_bytes()).decode().splitlines():
        if "\t" in line:
            log_prob, ngram, *backoff = line.split("\t")
            table[tuple(ngram.split())] = float(log_prob), float(backoff[0]) if backoff else 0.0
    order = max(map(len, table))

    @cache
    def best(history, words):
        if not words:
            return 0.0
        options, ngram = [-math.inf], (*history, words[0])
        if ngram in table:
            options.append(
                table[ngram][0] + best(ngram[len(ngram) - order + 1 :], words[1:])
                if len(ngram) == order
                else table[ngram][0] + best(ngram, words[1:])
            )
        if history:
            options.append(table.get(history, (0, 0))[1] + best(history[1:], words))
        return max(options)

    return lambda words: LN_10 * best(("<s>",)[: order - 1], (*words, "</s>"))


def graph_language(graph, frames):
    """The best score of every (frame tokens, begun tokens, words) that the graph accepts."""
    paths = {(0, (), (), ()): 0.0}
    for _ in range(frames):
        longer = {}
        for (state, labels, begun, words), score in paths.items():
            for arc in range(graph.arc_starts[state], graph.arc_starts[state + 1]):
                label, word = int(graph.labels[arc]), int(graph.words[arc])
                key = (
                    int(graph.destinations[arc]),
                    (*labels, label),
                    begun + (label,) * int(graph.onsets[arc]),
                    words + (word,) * (word > 0),
                )
                longer[key] = max(longer.get(key, -math.inf), score + float(graph.scores[arc]))
        paths = longer
    language = {}
    for (state, *key), score in paths.items():
        if (total := score + float(graph.final_scores[state])) > -math.inf:
            language[tuple(key)] = max(language.get(tuple(key), -math.inf), total)
    return language


def readings(labels, topology):
    """The token sequences that frames can stand for."""
    runs = [(token, len(list(run))) for token, run in groupby(labels) if token]
    counts = [range(1, size + 1) if topology == "modified" else [1] for _, size in runs]
    for chosen in product(*counts):
        yield tuple(t for (t, _), count in zip(runs, chosen, strict=True) for _ in range(count))


def parses(tokens, lang):
    if not tokens:
        yield (), 0.0
    for word in range(1, len(lang.words)):
        for spelling, log_prob in lang.lexicon.pronunciations(lang.words[word]):
            if tokens[: len(spelling)] == spelling:
                for rest, score in parses(tokens[len(spelling) :], lang):
                    yield (word, *rest), log_prob + score


@pytest.mark.parametrize(
    ("order", "max_ngrams", "topology"),
    [(1, None, "standard"), (2, None, "modified"), (3, None, "standard"), (4, 60, "standard")],
)
def test_graph_accepts_just_the_word_sequences_with_their_scores(
    tmp_path, order, max_ngrams, topology
):
    model = random_model(order, order, max_ngrams=max_ngrams)
    lang = Lang.build(Lexicon.from_entries(ENTRIES), model, topology=topology).save(
        tmp_path / "lang"
    )
    assert lang.words == ["<eps>", *sorted([*WRITTEN, "<UNK>"])]
    score, frames, expected = arpa_scorer(lang.lm), 5, {}
    for labels in product(range(len(lang.tokens)), repeat=frames):
        for tokens in readings(labels, topology):
            for words, log_prob in parses(tokens, lang):
                total = log_prob + score([lang.words[w].replace("<UNK>", "<unk>") for w in words])
                key = labels, tokens, words
                expected[key] = max(expected.get(key, -math.inf), total)
    assert graph_language(lang.search_graph(), frames) == pytest.approx(expected, abs=1e-4)


def test_a_word_sits_where_its_last_token_begins(tmp_path):
    lang = Lang.build(Lexicon.from_entries(ENTRIES), random_model(3, 0)).save(tmp_path / "lang")
    graph = lang.search_graph()
    for arc in np.flatnonzero(graph.words):
        spellings = lang.lexicon.pronunciations(lang.words[graph.words[arc]])
        assert graph.onsets[arc]
        assert graph.labels[arc] in [spelling.tokens[-1] for spelling in spellings]


def test_best_paths_equal_those_of_kaldis_g_and_k2s_composition(tmp_path, k2):
    import kaldilm
    import torch

    from snowfall_like.lm.arpa import write_arpa

    model = random_model(3, 5)
    lang = Lang.build(Lexicon.from_entries(ENTRIES), model).save(tmp_path / "lang")
    write_arpa(model, tmp_path / "g.arpa")
    symbols = [*(word.replace("<UNK>", "<unk>") for word in lang.words), "#0", "<s>", "</s>"]
    (tmp_path / "words").write_text("".join(f"{word} {i}\n" for i, word in enumerate(symbols)))
    g_text = kaldilm.arpa2fst(
        str(tmp_path / "g.arpa"), read_symbol_table=str(tmp_path / "words"), disambig_symbol="#0"
    )
    g = k2.arc_sort(k2.Fsa.from_openfst(g_text, acceptor=False))
    lexicon = k2.Fsa.from_openfst((lang.folder / "L.fst.txt").read_text(), acceptor=False)
    lg = k2.connect(k2.compose(k2.arc_sort(lexicon), g))
    lg.labels = torch.where(lg.labels >= len(lang.tokens), 0, lg.labels).int()
    lg = k2.arc_sort(k2.connect(k2.remove_epsilon(lg)))
    hlg = k2.connect(k2.compose(k2.ctc_topo(len(lang.tokens) - 1), lg))

    torch.manual_seed(0)
    log_probs = (4 * torch.randn(6, 30, len(lang.tokens))).log_softmax(2)
    dense = k2.DenseFsaVec(log_probs, torch.tensor([[n, 0, 30] for n in range(6)]).int())
    lattices = k2.intersect_dense_pruned(k2.arc_sort(hlg), dense, 1e4, 10, 30, 10**6)
    paths = [Search(lang.search_graph(), WIDE).advance(x).best_path() for x in log_probs]
    expected = lattices.get_tot_scores(True, log_semiring=False).tolist()
    assert [path.score for path in paths] == pytest.approx(expected, abs=1e-3)


def test_scores_are_the_arpas_when_no_backoff_beats_an_ngram(tmp_path):
    (tmp_path / "lm.arpa").write_text(
        "\\data\\\nngram 1=5\nngram 2=3\nngram 3=1\n\n\\1-grams:\n"
        "-99 <s> -0.5\n-1 </s>\n-1.1 ab -0.2\n-1.2 abbe -0.3\n-1.3 a\n\n"
        "\\2-grams:\n-0.3 <s> a -0.1\n-0.4 ab </s>\n-0.2 a abbe -0.25\n\n"
        "\\3-grams:\n-0.1 <s> a abbe\n\n\\end\\\n"
    )
    model = read_arpa(tmp_path / "lm.arpa")
    lang = Lang.build(Lexicon.from_entries(ENTRIES), model).save(tmp_path / "lang")
    language = graph_language(lang.search_graph(), 5)
    assert len({words for _, _, words in language}) > 15
    for (_, _, words), score in language.items():
        assert score == pytest.approx(LN_10 * model.score([lang.words[w] for w in words]), abs=1e-5)


def test_the_language_model_decides_between_homophones(tmp_path):
    model = train_ngram([["A", "ABBE"], ["CAB", "AB"]] * 5, 2)
    lang = Lang.build(Lexicon.from_entries(ENTRIES), model).save(tmp_path / "lang")
    for spoken, written in [("a <blk> a b", "A ABBE"), ("c a b c a b", "CAB AB")]:
        heard = 30.0 * np.eye(len(lang.tokens))[[lang.tokens.index(t) for t in spoken.split()]]
        path = Search(lang.search_graph(), WIDE).advance(heard).best_path()
        assert [lang.words[word] for word in path.words] == written.split()


def test_a_first_token_already_pays_for_the_best_word_that_it_begins(tmp_path):
    model = train_ngram([["AB"] * 5 + ["ABBA"] * 2 + ["CAB"]], 1)
    lang = Lang.build(Lexicon.from_entries(ENTRIES), model).save(tmp_path / "lang")
    graph = lang.search_graph()
    first = {lang.tokens[graph.labels[a]]: graph.scores[a] for a in range(graph.arc_starts[1])}
    for token, word in [("a", "AB"), ("c", "CAB")]:
        unigram = model.levels[0].log_probs[model.word_id(word)]
        assert first[token] == pytest.approx(LN_10 * unigram, abs=1e-5)


def test_back_off_does_not_copy_the_vocabulary_into_each_history(tmp_path):
    spellings = list(product("abcdefghij", repeat=3))
    words = ["".join(spelling).upper() for spelling in spellings]
    model = train_ngram([words], 3)
    lang = Lang.build(Lexicon.from_entries(zip(words, spellings, strict=True)), model).save(
        tmp_path / "lang"
    )
    assert lang.search_graph().num_arcs < 20 * sum(model.counts)
