"""The compiler's graphs against k2's own composition of H with the token sequences."""

import pytest
import torch

from snowfall_like import GraphCompiler, Lexicon

LEXICON = Lexicon.from_entries([("AB", ["a", "b"]), ("AB", ["b"]), ("BA", ["b", "a"])])
A, B = LEXICON.tokens.index("a"), LEXICON.tokens.index("b")
SIZE = len(LEXICON.tokens)


def total(k2, graphs, x):
    dense = k2.DenseFsaVec(x, torch.tensor([[0, 0, x.shape[1]]], dtype=torch.int32))
    return k2.intersect_dense(graphs, dense, 1e3).get_tot_scores(True, True)


@pytest.mark.parametrize("topology", ["standard", "modified"])
def test_numerator_and_topology_equal_k2s(topology, k2):
    x = torch.randn(1, 9, SIZE, generator=torch.Generator().manual_seed(0))
    theirs = k2.arc_sort(k2.ctc_topo(SIZE - 1, modified=topology == "modified"))

    def over_pronunciations(h):
        graphs = [
            k2.compose(
                h,
                k2.add_epsilon_self_loops(k2.linear_fsa([tokens])),
                treat_epsilons_specially=False,
            )
            for tokens in ([A, B, B, A], [B, B, A])
        ]
        return torch.cat([total(k2, graph, x) for graph in graphs]).logsumexp(0).item()

    wanted = pytest.approx(over_pronunciations(theirs), abs=1e-4)
    assert (
        total(k2, GraphCompiler(LEXICON, [], topology).numerator_fsa(["AB BA"]), x).item() == wanted
    )


def test_only_the_numerator_has_a_gradient_to_the_bigram(k2):
    compiler, bigram = GraphCompiler(LEXICON, ["AB"]), torch.zeros(SIZE, SIZE, requires_grad=True)
    total(k2, compiler.numerator_fsa(["BA"], bigram), torch.zeros(1, 4, SIZE)).backward()
    assert bigram.grad.nonzero().tolist() == sorted([[0, B], [B, A], [A, 0]])
    assert not compiler.denominator_fsa(bigram).scores.requires_grad


def test_decoding_graph_is_built_once_and_holds_the_training_words(k2):
    compiler = GraphCompiler(LEXICON, ["BA BA"])
    graph = compiler.decoding_fsa()
    assert compiler.decoding_fsa() is graph
    assert {LEXICON.words[word] for word in graph.word.tolist() if word >= 0} == {"BA"}
