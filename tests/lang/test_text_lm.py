"""`lm train-neural`, and rescoring with what it writes."""

import itertools
import json
import math
import random

import pytest
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.lattices.neural_lm import NeuralLm
from snowfall_like.models.text_model import PADDING, Pieces, TextModel, TextModelOptions
from snowfall_like.training.text_lm.batches import TextBatches
from snowfall_like.training.text_lm.task import TextLmConfig

SMALL = "model={width: 16, layers: 2}", "batch_tokens=200", "training.precision=float32"
PAIRS = {"CAT": "MEOWS", "DOG": "BARKS", "COW": "MOOS"}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """The last word follows from the first, which a trigram cannot see."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("text") / "text.txt"
    animals = rng.choices(list(PAIRS), k=600)
    path.write_text("".join(f"{animal} IN THE YARD {PAIRS[animal]}\n" for animal in animals))
    return path


@pytest.fixture(scope="module")
def trained(cli, text):
    out = text.with_name("lm")
    cli("lm", "train-neural", text, "--out", out, *SMALL, "training.epochs=8", "optimizer.lr=0.02")
    return out


def test_it_learns_what_lies_beyond_a_trigram(trained):
    lm = NeuralLm(str(trained), 512)
    for animal, sound in itertools.product(PAIRS, PAIRS.values()):
        (score,) = lm.scores([[animal, "IN", "THE", "YARD", sound]])
        assert math.exp(score) == pytest.approx((PAIRS[animal] == sound) / 3, abs=0.1)


def test_a_score_depends_on_neither_the_batch_nor_the_letter_case(trained):
    lm = NeuralLm(str(trained), 512)
    sentences = [["CAT"], [], ["DOG", "IN", "THE", "YARD", "BARKS"], ["ÜNSEEN", "COWS"]]
    alone = [lm.scores([[word.lower() for word in words]])[0] for words in sentences]
    assert lm.scores(sentences) == pytest.approx(alone, abs=1e-4)
    assert all(-math.inf < score < 0 for score in alone)


def test_the_next_pieces_probabilities_sum_to_one():
    pieces = Pieces.learn(["a b", "ab ba"], 20)
    model = TextModel(TextModelOptions(width=4, layers=2), pieces)
    longer = model(torch.tensor([[1, 4, piece] for piece in range(pieces.size)]))
    (prefix,) = model(torch.tensor([[1, 4, PADDING]]))
    assert longer.logsumexp(0).item() == pytest.approx(prefix.item(), abs=1e-5)


def test_every_piece_is_a_target_once_an_epoch_or_in_validation():
    numbers = itertools.count()
    sentences = [list(itertools.islice(numbers, size)) for size in [2, 3, 129, 130, 400, *[9] * 50]]
    source, cpu = TextBatches(sentences, 40), torch.device("cpu")
    place = {"seed": 0, "epoch": 3, "rank": 0, "world_size": 1}
    epoch = [batch.ids for batch in source.training(cpu, skip=0, **place)]
    held_out = [batch.ids for batch in source.validation(cpu, rank=0, world_size=1)]
    targets = torch.cat([ids[:, 1:].flatten() for ids in epoch + held_out])
    assert sorted(targets[targets != PADDING].tolist()) == [i for s in sentences for i in s[1:]]
    assert held_out and next(source.training(cpu, skip=2, **place)).ids.equal(epoch[2])


@pytest.mark.parametrize(
    ("budget", "epochs"),
    [("seed=1", 1), ("minutes=90", None), ("steps=9000", None), ("epochs=3", 3)],
)
def test_one_epoch_is_the_budget_only_if_no_other_is_given(budget, epochs):
    assert TextLmConfig.read(None, [f"training.{budget}"]).training.epoch_budget == epochs


def test_a_run_carries_on_but_not_with_another_text(cli, text, tmp_path, write):
    command = "lm", "train-neural", "--out", tmp_path / "lm", *SMALL
    cli(*command, text, "training.steps=2")
    assert "resuming from step 2" in cli(*command, text, "training.steps=3").stderr
    other = write(text.read_text() + "COW\n")
    assert "the text was" in cli(*command, other, "training.steps=4", status=2).stderr


@pytest.mark.parametrize(
    ("content", "setting", "message"),
    [
        ("ONE LINE\n", "batch_tokens=9", "too short"),
        ("ABCDEFG\nA\n", "model.pieces=5", "at least 11"),
        ("A\n", "model.widht=5", "width"),
        ("\n", "batch_tokens=9", "no words"),
    ],
)
def test_what_cannot_be_learned_is_named(cli, write, tmp_path, content, setting, message):
    command = "lm", "train-neural", write(content), "--out", tmp_path / "lm", setting
    assert message in cli(*command, status=2).stderr
    assert not (tmp_path / "lm").exists()


def test_an_unfinished_or_newer_folder_is_refused(trained, tmp_path):
    (tmp_path / "run.json").write_bytes((trained / "run.json").read_bytes())
    with pytest.raises(InputError, match="no finished LM"):
        NeuralLm(str(tmp_path), 512)
    (tmp_path / "text_model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format_version 99"):
        NeuralLm(str(tmp_path), 512)
