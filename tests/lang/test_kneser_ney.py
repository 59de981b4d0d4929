import json
from collections import Counter, defaultdict

import numpy as np
import pytest

from snowfall_like.lm import ngram_counts
from snowfall_like.lm.arpa import read_arpa, write_arpa
from snowfall_like.lm.kneser_ney import train_ngram

PRUNINGS = [{}, {"prune": 2e-4}, {"max_ngrams": 500}]


def obvious_kneser_ney(sentences, order):
    """Chen and Goodman's formulas on dictionaries: a function from an n-gram to P(last | rest)."""
    counts = Counter()
    for words in sentences:
        marked = ("<s>", *words, "</s>")
        for n in range(1, order + 1):
            counts.update(marked[i : i + n] for i in range(len(marked) - n + 1))
    del counts["<s>",]
    before = Counter(ngram[1:] for ngram in counts)
    adjusted = {g: c if len(g) == order or g[0] == "<s>" else before[g] for g, c in counts.items()}
    discounts, following = {}, defaultdict(dict)
    for n in range(1, order + 1):
        seen = Counter(count for ngram, count in adjusted.items() if len(ngram) == n)
        y = seen[1] / (seen[1] + 2 * seen[2])
        discounts[n] = [0, *(k - (k + 1) * y * seen[k + 1] / seen[k] for k in (1, 2, 3))]
    for ngram, count in adjusted.items():
        following[ngram[:-1]][ngram[-1]] = count

    def probability(ngram):
        if not ngram:
            return 1 / (len(following[()]) + 1)  # with <unk>
        words, discount = following[ngram[:-1]], discounts[len(ngram)]
        if not words:
            return probability(ngram[1:])
        count, freed = words.get(ngram[-1], 0), sum(discount[min(c, 3)] for c in words.values())
        share = count - discount[min(count, 3)] + freed * probability(ngram[1:])
        return share / sum(words.values())

    return probability


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5])
def test_probabilities_follow_the_formulas(order, corpus, monkeypatch):
    monkeypatch.setattr(ngram_counts, "_WORDS_AT_ONCE", 1000)
    model, probability = train_ngram(corpus[0], order), obvious_kneser_ney(corpus[0], order)
    for words in [*corpus[0][:15], *corpus[1][:30]]:
        marked = ("<s>", *(word if word in model else "<unk>" for word in words), "</s>")
        probs = [probability(marked[:end][-order:]) for end in range(2, len(marked) + 1)]
        assert model.score(words) == pytest.approx(np.log10(probs).sum(), abs=1e-4)


@pytest.mark.parametrize("pruning", PRUNINGS, ids=str)
@pytest.mark.parametrize("order", [2, 3, 4, 5])  # KenLM reads no model of unigrams alone
def test_kenlm_gives_our_file_the_same_perplexity(order, pruning, corpus, tmp_path):
    kenlm = pytest.importorskip("kenlm")
    write_arpa(train_ngram(corpus[0], order, **pruning), tmp_path / "lm.arpa")
    theirs, ours = kenlm.Model(str(tmp_path / "lm.arpa")), read_arpa(tmp_path / "lm.arpa")
    rows = [list(theirs.full_scores(" ".join(words))) for words in corpus[1]]
    expected = [sum(log_prob for log_prob, _, _ in row) for row in rows]
    assert [ours.score(words) for words in corpus[1]] == pytest.approx(expected, abs=1e-4)
    log_probs, _, strange = map(np.array, zip(*(x for row in rows for x in row), strict=True))
    result = ours.perplexity(corpus[1])
    assert result.oov == strange.sum() > 0
    assert result.perplexity == pytest.approx(10 ** -log_probs.mean(), rel=1e-5)
    known = log_probs[~strange]
    assert result.perplexity_without_oov == pytest.approx(10 ** -known.mean(), rel=1e-5)


def assert_normalised(model):
    words = np.delete(np.arange(len(model.words)), model.start_id)
    assert (10 ** model.log_probs(words[:, None])).sum() == pytest.approx(1, abs=1e-5)
    for order in range(1, model.order):
        contexts = model.ngrams(order)
        contexts = contexts[:: len(contexts) // 100 + 1]
        ngrams = np.column_stack([contexts.repeat(len(words), 0), np.tile(words, len(contexts))])
        totals = (10 ** model.log_probs(ngrams)).reshape(len(contexts), -1).sum(1)
        np.testing.assert_allclose(totals, 1, atol=1e-5)


@pytest.mark.parametrize("settings", [*PRUNINGS, {"max_ngrams": 1}, {"min_count": 3}], ids=str)
@pytest.mark.parametrize("order", [1, 2, 3, 4, 5])
def test_distributions_sum_to_one(order, settings, corpus):
    assert_normalised(train_ngram(corpus[0], order, **settings))


@pytest.mark.parametrize("text", [["A"], ["A"] * 50, ["A A A A A A A"], ["A B", "", "<UNK> B"]])
def test_tiny_texts_give_proper_models(text):
    assert_normalised(train_ngram([line.split() for line in text], 5))


def test_pruning_meets_its_budget_and_keeps_the_useful_ngrams(corpus):
    models = [train_ngram(corpus[0], max_ngrams=size) for size in (1, 300, 10**6)]
    assert models[0].order == 1 and sum(models[1].counts) == 300 < sum(models[2].counts) / 5
    unigrams, pruned, whole = (model.perplexity(corpus[1]).perplexity for model in models)
    assert pruned < (unigrams + whole) / 2 < unigrams
    sizes = [sum(train_ngram(corpus[0], prune=prune).counts) for prune in (1e-3, 1e-4, 0)]
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize(
    ("name", "start"),
    [("lm", b"\\data\\"), ("lm.gz", b"\x1f\x8b"), ("lm.xz", b"\xfd7z"), ("lm.bz2", b"BZh")],
)
def test_train_and_ppl_commands(name, start, corpus, write, cli, tmp_path):
    parts = {"one": corpus[0][:200], "two": corpus[0][200:], "test": corpus[1]}
    one, two, test = (write("\n".join(map(" ".join, s)), key) for key, s in parts.items())
    cli("lm", "train", one, two, "--out", tmp_path / name, "--order", 2)
    assert (tmp_path / name).read_bytes().startswith(start)
    result = json.loads(cli("lm", "ppl", tmp_path / name, test, "--json").stdout)
    assert result == pytest.approx(train_ngram(corpus[0], 2).perplexity(corpus[1])._asdict())


def test_vocabulary_and_minimum_count(write, cli, tmp_path):
    command = "lm", "train", write("a b a\nc a b\n", "text"), "--out", tmp_path / "lm"
    result = cli(*command, "--vocabulary", write(";;; words\nA AH\nA(2) EY\nC\nD 7\n#0 8\n"))
    assert "matched to the vocabulary in another letter case" in result.stderr
    assert read_arpa(tmp_path / "lm").words == ["<unk>", "<s>", "</s>", "A", "C", "D"]
    assert_normalised(read_arpa(tmp_path / "lm"))
    cli(*command, "--min-count", 2)
    assert read_arpa(tmp_path / "lm").words == ["<unk>", "<s>", "</s>", "a", "b"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n<s> </s>\n", [], "text: the file has no words"),
        ("A\nA #0\n", [], "text:2: '#0' is a symbol"),
        ("A", ["--order", 6], "order must be at most 5"),
        ("A", ["--prune", -1], "prune must be at least 0"),
        ("A", ["--min-count", 2], "frequent enough"),
    ],
)
def test_bad_input_leaves_no_model(text, options, message, write, cli, tmp_path):
    result = cli("lm", "train", write(text, "text"), "--out", tmp_path / "lm", *options, status=2)
    assert message in result.stderr and not list(tmp_path.iterdir())


def test_the_text_is_not_overwritten(write, cli):
    text = write("A B")
    assert "would overwrite" in cli("lm", "train", text, "--out", text, status=2).stderr
    assert text.read_text() == "A B"
