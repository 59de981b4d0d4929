"""Graphs from OpenFst files and n-gram models, and topologies of one's own."""

import math
from functools import cache
from itertools import product

import kaldifst
import numpy as np
import pytest
import torch

from snowfall_like import Graph, InputError, Lang, Lexicon, TokenGraph, Topology, intersect
from snowfall_like.lm.kneser_ney import train_ngram

X = torch.randn(1, 4, 5, generator=torch.Generator().manual_seed(0)).double()


def read(tmp_path, text):
    (tmp_path / "graph.txt").write_text(text)
    return Graph.from_openfst(tmp_path / "graph.txt")


def total(graph, x=X):
    return intersect(x, [x.shape[1]], graph).totals.item()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_epsilons_are_summed(seed, binary, tmp_path):
    rng = np.random.default_rng(seed)
    arcs = [(3, 1, 2, 0.5)] + [
        (*rng.integers(6, size=2), rng.integers(1, 6), 1.0) for _ in range(14)
    ]
    arcs += [(*sorted(rng.choice(6, 2, replace=False)), 0, rng.normal()) for _ in range(8)]
    final = {5: 0.25, 2: 0.0}
    text = "".join(f"{a} {b} {label} 0 {cost}\n" for a, b, label, cost in arcs) + "5 0.25\n2\n"

    @cache
    def mass(state, t):
        ways = math.exp(-final.get(state, math.inf)) * (t == 4)
        for source, target, label, cost in arcs:
            if source == state and (label == 0 or t < 4):
                heard = X[0, t, label - 1].item() if label else 0.0
                ways += math.exp(heard - cost) * mass(target, t + (label > 0))
        return ways

    graph = read(tmp_path, text)
    if binary:
        kaldifst.compile(text, keep_state_numbering=True).write(str(tmp_path / "graph.fst"))
        graph = Graph.from_openfst(tmp_path / "graph.fst")
    assert total(graph) == pytest.approx(math.log(mass(3, 0)), abs=1e-5)
    graph.write_openfst(tmp_path / "again.fst")
    assert total(Graph.from_openfst(tmp_path / "again.fst")) == pytest.approx(
        total(graph), abs=1e-5
    )


@pytest.mark.parametrize(
    "text",
    [
        "0 1 2 0.5\n1 1 3\n1\n",
        "\ufeff70\t9\t2\t0\t0.5\r\n\r\n9  9 3 0\r\n70 Infinity\r\n9 0",
        "0 2 0 4 0.25\n2 1 2 0 0.25\n1 1 3 0\n1\n",
    ],
)
def test_acceptors_and_transducers_as_people_save_them(text, tmp_path):
    wanted = X[0, 0, 1] + X[0, 1:, 2].sum() - 0.5
    assert total(read(tmp_path, text)) == pytest.approx(wanted.item())


def test_a_word_on_an_epsilon_moves_to_the_next_frame(tmp_path):
    graph = read(tmp_path, "0 1 0 7\n1 2 2 0\n2 2 1 0\n2\n")
    assert intersect(X, [4], graph).nbest(1) == [[[7]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 0 0\n1 0 0 0\n1 1 2 0\n1\n", "cycle of epsilon"),
        ("0 0 0 0\n0\n", "cycle of epsilon"),
        ("0 1 1 1\n", "graph.txt: .*no final state"),
        ("", "no final state"),
        ("0 1 1 1\n1 2 a b 0.5\n2\n", "graph.txt:2: .*symbol tables"),
    ],
)
def test_a_bad_file_is_a_clear_error(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("size", [6, 30, 70, -9])
def test_a_binary_file_cut_short_is_a_clear_error(size, tmp_path):
    read(tmp_path, "0 1 2 0\n1 1 3 0\n1\n").write_openfst(path := tmp_path / "graph.fst")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="damaged"):
        Graph.from_openfst(path)


@pytest.mark.parametrize(("order", "max_ngrams"), [(1, None), (2, None), (4, None), (4, 40)])
def test_every_sequence_has_one_path_with_the_ngram_models_score(order, max_ngrams):
    rng, tokens = np.random.default_rng(order), ["<blk>", "a", "b", "c"]
    text = [[tokens[k] for k in rng.integers(1, 4, rng.integers(1, 6))] for _ in range(25)]
    model = train_ngram(text, order, max_ngrams=max_ngrams)
    graph = TokenGraph.from_ngrams(model, tokens)
    for sequence in (s for size in range(6) for s in product([1, 2, 3], repeat=size)):
        state, score = 0, 0.0
        for token in sequence:
            (arc,) = np.flatnonzero((graph.sources == state) & (graph.tokens == token))
            state, score = graph.destinations[arc], score + graph.scores[arc]
        wanted = math.log(10) * model.score([tokens[token] for token in sequence])
        assert score + graph.final_scores[state] == pytest.approx(wanted, abs=1e-5)


def test_a_topology_from_arcs_equals_torchs_ctc():
    lexicon = Lexicon.from_entries([("ABB", "a b b"), ("C", "c")])
    arcs = [(s, v, v, v * (v != s)) for s in range(5) for v in range(5)]
    x = torch.cat([X, X.flip(2)], 1).log_softmax(2)
    targets = torch.tensor([lexicon.tokens.index(token) for token in "abbc"])
    wanted = -torch.nn.functional.ctc_loss(x[0], targets, (8,), (4,), reduction="sum").item()
    for topology in Topology(), Topology.from_arcs(arcs):
        graph = topology.expand(TokenGraph.from_text("abb, c.", lexicon))
        assert total(graph, x) == pytest.approx(wanted)


def test_a_topologys_final_states_and_missing_tokens():
    two_frames = Topology.from_arcs([(0, 1, 3, 1), (1, 0, 4, 0)], final_states=[0])
    graph = two_frames.expand(TokenGraph([0], [0], [1], [0.0], [0.0]))
    assert total(graph) == pytest.approx(X[0, range(4), [3, 4, 3, 4]].sum().item())
    assert total(graph, X[:, :3]) == -math.inf
    with pytest.raises(InputError, match="token 2"):
        two_frames.expand(TokenGraph([0], [0], [2], [0.0], [0.0]))


def test_a_lang_normalises_sentences_and_refuses_a_topology_object():
    lexicon = Lexicon.from_entries([("A", "a"), ("B", "b")])
    plain, marked = (Lang.build(lexicon, [text]) for text in ("A B", "<s> A, b. </s>"))
    assert marked.lm.score(["A", "B"]) == plain.lm.score(["A", "B"])
    with pytest.raises(InputError, match="one of CTC's topologies"):
        Lang.build(lexicon, ["A B"], topology=Topology())
