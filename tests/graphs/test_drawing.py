"""`graph`: the drawn states and arcs are read back, and their total is compared with CTC's."""

import re
from itertools import combinations, pairwise, product
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from snowfall_like import Lang
from snowfall_like.lang.drawing import numerator_svg
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.models.registry import ModelConfig, build_model
from snowfall_like.recognition.model_folder import write_experiment

SVG = "{http://www.w3.org/2000/svg}"
LEXICON = Lexicon.from_entries(
    [("AB", "a b", 0.75), ("AB", "b", 0.25), ("BA", "b a"), ("BA", "a a b"), ("<script>", "a&")]
)
SIZE = len(LEXICON.tokens)
BIGRAM = torch.randn(SIZE, SIZE, generator=torch.Generator().manual_seed(0)).log_softmax(1)


def drawn_total(root, log_probs):
    titles = "\n".join(title.text for title in root.iter(f"{SVG}title"))
    finals = np.array(re.findall(r"state \d+, ending scores (\S+)", titles), float)
    arcs = re.findall(r"(\d+) → (\d+) reads (\S+) and scores (\S+)", titles)
    forward = np.where(np.arange(len(finals)) == 0, 0.0, -np.inf)
    for frame in log_probs.tolist():
        before, forward = forward, np.full(len(finals), -np.inf)
        for source, target, name, score in arcs:
            heard = frame[0 if name == "∅" else LEXICON.tokens.index(name)]
            np.logaddexp.at(forward, int(target), before[int(source)] + heard + float(score))
    return np.logaddexp.reduce(forward + finals)


def test_the_drawn_graph_sums_ctc_over_the_pronunciations():
    words, totals = ["AB", "BA", "AB"], []
    log_probs = torch.randn(12, SIZE, generator=torch.Generator().manual_seed(1)).log_softmax(1)
    for variants in product(*map(LEXICON.pronunciations, words)):
        tokens = [token for variant in variants for token in variant.tokens]
        prior = sum(BIGRAM[pair] for pair in pairwise([0, *tokens, 0]))
        prior += sum(variant.log_prob for variant in variants)
        arguments = log_probs[:, None], torch.tensor([tokens]), [12], [len(tokens)]
        totals.append(prior - torch.nn.functional.ctc_loss(*arguments, reduction="sum"))
    root = ElementTree.fromstring(numerator_svg(words, LEXICON, BIGRAM.numpy(), "standard"))
    expected = torch.stack(totals).logsumexp(0).item()
    assert drawn_total(root, log_probs) == pytest.approx(expected, abs=1e-3)

    states = [group[1] for group in root.iter(f"{SVG}g") if "state" in group.get("class")]
    boxes = [[float(state.get(key)) for key in ("x", "y", "width", "height")] for state in states]
    for x, y, width, height in boxes:
        assert 0 <= x <= float(root.get("width")) - width
        assert 0 <= y <= float(root.get("height")) - height
    for (x, y, width, height), (right, other_y, *_) in combinations(sorted(boxes), 2):
        assert x + width < right or abs(y - other_y) > height


@pytest.fixture(scope="module")
def exp(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("drawing"), ModelConfig()
    Lang.build(LEXICON, train_ngram([["AB", "BA"]], 1)).save(folder / "lang")
    write_experiment(folder, build_model(config, SIZE), config, BIGRAM, folder / "lang")
    return folder


def test_the_command_keeps_words_as_text_and_names_unknown_ones(cli, exp, tmp_path):
    result = cli("graph", exp, "ab <script>", "=1+1\x01", "--out", tmp_path / "g.svg")
    assert "is not in the lexicon" in result.stderr
    root = ElementTree.parse(tmp_path / "g.svg").getroot()
    texts = {text.text for text in root.iter(f"{SVG}text")}
    assert {"ab", "<script>", "a&", "=1+1\ufffd (<UNK>)"} <= texts
    assert f"end {BIGRAM[LEXICON.tokens.index('SPN'), 0]:.2f}" in texts
    assert not list(root.iter(f"{SVG}script"))


@pytest.mark.parametrize(
    ("words", "name", "message"),
    [(" ", "g.svg", "0 words"), ("AB " * 201, "g.svg", "1 to 200"), ("AB", "g.png", ".svg")],
    ids=["none", "many", "png"],
)
def test_bad_input_is_explained(cli, exp, tmp_path, words, name, message):
    assert message in cli("graph", exp, words, "--out", tmp_path / name, status=2).stderr
    assert not list(tmp_path.iterdir())
