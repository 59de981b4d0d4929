"""`train` and experiment folders, on a few generated utterances."""

import json
import shutil

import pytest
import torch
from torch import nn

from snowfall_like import Lang
from snowfall_like.base.config import build, merged, shipped_configs
from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import Waveform
from snowfall_like.data.loader import DataConfig, evaluation_batches
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.lang.lang_dir import LangDir
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.spelling import letter_lexicon
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.models.encoders.encoder import EncoderConfig, MaskedAcousticModel
from snowfall_like.models.encoders.encoder_file import write_encoder
from snowfall_like.models.registry import MODELS, TRUST_VARIABLE
from snowfall_like.objectives.competitors import PrunedLm
from snowfall_like.objectives.loss import MmiMbrLoss
from snowfall_like.recipes.demo_speech.corpus import write_corpus
from snowfall_like.recipes.recipe_config import read_recipe
from snowfall_like.recognition.model_folder import Experiment, StoredModel, write_experiment
from snowfall_like.recognition.stored_decoding import save_decoding
from snowfall_like.training.acoustic import TrainConfig, build_task
from snowfall_like.training.acoustic_task import ObjectiveConfig
from snowfall_like.training.sizing import sized
from tests.training.test_ranks import torchrun
from tests.training.toy import metrics

SMALL = ["model.options={width: 32, layers: 2, subsampling: 3, front_channels: 0}"]
QUICK = ["training={steps: 8, log_steps: 2, valid_steps: 8, device: cpu}", "data.batch_seconds=12"]
PHASES = ["objective={ctc_warmup: 0.25, mbr_start: 0.5, mbr_ramp: 0.25}", "loss.search_beam=8"]


class UsersModel(nn.Module):
    subsampling = 2

    def __init__(self, num_features, num_tokens):
        super().__init__()
        self.layer = nn.Conv1d(num_features, num_tokens, 2, stride=2)

    def forward(self, features, lengths):
        scores = self.layer(features.transpose(1, 2) / 10).transpose(1, 2)
        return scores.float().log_softmax(2), torch.div(lengths, 2, rounding_mode="floor")


class WaveformModel(nn.Module):
    front_end, frame_seconds = Waveform(), 0.02

    def __init__(self, num_features, num_tokens):
        super().__init__()
        self.layer = nn.Conv1d(num_features, num_tokens, 320, stride=320)

    def forward(self, samples, lengths):
        scores = self.layer(samples.transpose(1, 2)).transpose(1, 2)
        return scores.float().log_softmax(2), torch.div(lengths, 320, rounding_mode="floor")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("inputs")
    corpus = folder / "corpus"
    write_corpus(corpus, train_utterances=10, test_utterances=1, valid_utterances=3)
    texts = [path.read_text() for path in sorted(corpus.glob("train/*/*.txt"))]
    (corpus / "train/train00/train00-0000.txt").write_text(" ".join(" ".join(texts).split()))
    for name in ("train", "valid"):
        cli("prepare", corpus / name, "--out", folder / name)
    lexicon = Lexicon.read(corpus / "lexicon.txt")
    ngrams = train_ngram([text.split() for text in texts], 1)
    Lang.build(lexicon, ngrams).save(folder / "lang")
    Lang.build(letter_lexicon(lexicon.words), ngrams).save(folder / "letters")
    return folder


def arguments(inputs, out, *settings, lang="lang", train="train"):
    sets = ["--train", inputs / train, "--valid", inputs / "valid", "--lang", inputs / lang]
    return ["train", *sets, "--out", out, *QUICK, *PHASES, *settings]


@pytest.fixture(scope="module")
def trained(inputs, cli):
    result = cli(*arguments(inputs, inputs / "exp", *SMALL))
    return inputs / "exp", result.stderr


def first_batch(inputs):
    return next(evaluation_batches(PreparedSet(inputs / "valid"), DataConfig()))


def task_for(inputs, *settings, lang="lang", init=None):
    config = TrainConfig.read(None, settings)
    stored = init and StoredModel.read(init)
    return build_task(config, PreparedSet(inputs / "train"), LangDir(inputs / lang), stored)


def test_validation_spells_the_words_that_the_lexicon_lacks(inputs, cli, tmp_path):
    texts = [text.split() for _, _, text in PreparedSet(inputs / "train").supervisions()]
    heard = sorted({word for text in texts for word in text})
    new = {w for _, _, text in PreparedSet(inputs / "valid").supervisions() for w in text.split()}
    assert new - set(heard) and set("".join(new)) <= set("".join(heard))
    for name, words in ("few", heard), ("all", sorted({*heard, *new})):
        Lang.build(letter_lexicon(words), train_ngram(texts, 1)).save(tmp_path / name)
        cli(*arguments(inputs, tmp_path / f"exp-{name}", *SMALL, lang=tmp_path / name))
    few, every = (metrics(tmp_path / f"exp-{name}", "valid")[-1] for name in ("few", "all"))
    assert (few["ctc"], few["mmi"]) == pytest.approx((every["ctc"], every["mmi"]))


def test_the_terms_join_in_turn_and_dropped_utterances_are_named(trained):
    folder, log = trained
    records = metrics(folder, "train")
    terms = [[name for name in ("ctc", "mmi", "mbr") if name in record] for record in records]
    assert terms == [["ctc"], ["ctc", "mmi"], ["ctc", "mmi", "mbr"], ["ctc", "mmi", "mbr"]]
    assert sum(r["frames"] for r in records) < sum(r["all_frames"] for r in records)
    assert "train00-0000" in log and "grad_norm" in log and " left" in log


@pytest.mark.parametrize("name", ["librispeech/mini", "librispeech/mini-long", "custom/default"])
@pytest.mark.parametrize(
    "change",
    [
        "model.name=conformer",
        "model.options.causal=true",
        "model.options.front_channels=0",
        "loss.risk=mwer",
    ],
)
def test_a_shipped_config_takes_a_users_change_of_one_setting(inputs, name, change):
    small = "model.options={width: 16, layers: 4}", "loss={search_beam: 4, mbr_weight: 1}"
    recipe, settings = read_recipe(shipped_configs()[name], [change, *small])
    config = build(TrainConfig, sized(merged(settings, recipe.fine_tune or {}), 0))
    task = build_task(config, PreparedSet(inputs / "train"), LangDir(inputs / "lang"))
    loss = task(first_batch(inputs), 1.0)
    assert loss.total.isfinite() and loss.kept.any() and "mbr" in loss.metrics


@pytest.mark.parametrize(
    ("setting", "uses_lm"),
    [("loss.risk=mwer", True), ("objective.lm_ngrams=0", False), ("loss.mbr_weight=0", False)],
)
def test_competitors_come_from_the_langs_lm(inputs, setting, uses_lm):
    grammar = task_for(inputs, *SMALL, setting).criterion.compiler.grammar
    assert isinstance(grammar, PrunedLm) == uses_lm


def test_a_lang_for_another_models_columns_trains_ours_in_the_order_of_its_tokens(inputs):
    plain = LangDir(inputs / "lang")
    Lang.build(plain.lexicon, plain.lm, tokens=[*plain.tokens[1:], "<blk>"]).save(inputs / "moved")
    batch = first_batch(inputs)
    losses = [task_for(inputs, *SMALL, lang=name)(batch, 0.3) for name in ("lang", "moved")]
    torch.testing.assert_close(*(loss.total for loss in losses))


def test_the_risks_weight_ramps():
    objective = ObjectiveConfig(mbr_start=0.5, mbr_ramp=0.2)
    scales = [objective.mbr_scale(share) for share in (0.4, 0.5, 0.55, 0.7, 1)]
    assert scales == pytest.approx([0, 0, 0.25, 1, 1])
    assert ObjectiveConfig(mbr_start=0, mbr_ramp=0).mbr_scale(0) == 1
    assert ObjectiveConfig(ctc_warmup=1).is_ctc_only(1.0)


def test_the_total_weighs_the_terms_and_p_has_no_decay(inputs):
    weights = "objective={ctc_weight: 0.3, mbr_start: 0.5, mbr_ramp: 0.4}", "loss.mbr_weight=2"
    task = task_for(inputs, *SMALL, *weights, "loss.search_beam=8")
    loss = task(first_batch(inputs), 0.6)
    terms = {name: value.item() for name, value in loss.metrics.items()}
    assert loss.total.item() == pytest.approx(
        terms["mmi"] + 0.5 * terms["mbr"] + 0.3 * terms["ctc"]
    )
    assert any(weight is task.criterion.bigram.logits for weight in task.undecayed())
    alone = task_for(inputs, *SMALL, "objective.ctc_weight=0", "loss.mbr_weight=0")
    assert list(alone(first_batch(inputs), 0.9).metrics) == ["mmi"]


def test_the_risks_gradient_is_its_slope(inputs):
    def loss_at(weight, step=0.0, direction=()):
        settings = (
            "objective={ctc_weight: 0, mbr_start: 0, mbr_ramp: 0}",
            f"loss.mbr_weight={weight}",
        )
        task = task_for(inputs, *SMALL, "loss={search_beam: 30, output_beam: 30}", *settings).eval()
        task.start()
        bias = task.model.output.bias
        if step:
            bias.data += step * direction
        loss = task(first_batch(inputs), 1.0)
        return loss.metrics, torch.autograd.grad(loss.total, bias)[0]

    gradient = (loss_at(3)[1] - loss_at(0)[1]) / 3
    assert gradient.norm() > 0.1
    ahead, behind = (
        loss_at(3, step, gradient / gradient.norm())[0]["mbr"] for step in (0.01, -0.01)
    )
    assert ((ahead - behind) / 0.02).item() == pytest.approx(gradient.norm().item(), rel=0.05)


def test_a_missing_engine_is_found_before_the_warm_up(inputs, cli, tmp_path, monkeypatch):
    def missing(*_, **__):
        raise InputError("this engine is not installed")

    monkeypatch.setattr(MmiMbrLoss, "forward", missing)
    result = cli(*arguments(inputs, tmp_path, *SMALL, "training.log_steps=1"), status=2)
    assert "not installed" in result.stderr and "step 1" not in result.stderr


@pytest.mark.parametrize("name", MODELS)
def test_each_model_learns_with_mmi_and_mbr_and_loads_back(inputs, cli, tmp_path, name):
    settings = [*SMALL, f"model.name={name}", "optimizer.lr=0.005", "training.precision=float32"]
    settings += ["objective={ctc_warmup: 0, mbr_start: 0, mbr_ramp: 0}", "training.valid_steps=1"]
    cli(*arguments(inputs, tmp_path, *settings))
    first, *_, last = metrics(tmp_path, "valid")
    assert last["mmi"] + last["mbr"] < first["mmi"] + first["mbr"]

    experiment, task = Experiment.load(tmp_path), task_for(inputs, *PHASES, *settings)
    assert not torch.allclose(experiment.bigram, task.criterion.bigram.log_probs())
    task.model = experiment.model
    task.criterion.bigram.logits.data = experiment.bigram
    loss = task(first_batch(inputs), 1.0)
    assert (loss.metrics["mmi"] / loss.count).item() == pytest.approx(last["mmi"], rel=1e-4)


def test_a_causal_run_that_was_stored_with_unused_statistics_opens_and_resumes(
    inputs, cli, tmp_path
):
    folders = "--train", inputs / "train", "--valid", inputs / "valid", "--lang", inputs / "lang"
    command = "train", *folders, "--out", tmp_path, *SMALL, *QUICK, "model.options.causal=true"
    cli(*command, "training.steps=1")
    for name in "model.json", "run.json":
        content = json.loads((tmp_path / name).read_text())
        content.get("identity", content)["model"]["options"]["statistics_every"] = 1
        (tmp_path / name).write_text(json.dumps(content))
    assert Experiment.load(tmp_path).model.causal
    assert "resuming from step 1" in cli(*command, "training.steps=2").stderr


def test_feature_statistics_are_the_training_sets(inputs, trained):
    batches = evaluation_batches(PreparedSet(inputs / "train"), DataConfig(batch_seconds=0.1))
    frames = torch.cat([batch.features[0] for batch in batches])
    normaliser = Experiment.load(trained[0]).model.normaliser
    torch.testing.assert_close(normaliser.mean, frames.mean(0), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(normaliser.std, frames.std(0), atol=1e-3, rtol=1e-3)


def test_resuming_mid_epoch_gives_the_same_bytes(inputs, cli, trained, tmp_path):
    command = arguments(inputs, tmp_path, *SMALL, "training.checkpoint_steps=5")
    cli(*command)
    (tmp_path / "checkpoints" / "step-00000008.safetensors").unlink()
    (tmp_path / "model.safetensors").unlink()
    assert "resuming from step 5" in cli(*command).stderr
    weights = [(folder / "model.safetensors").read_bytes() for folder in (tmp_path, trained[0])]
    assert weights[0] == weights[1]


def test_an_experiment_stands_alone_when_moved(inputs, cli, tmp_path):
    config = EncoderConfig(hidden_size=16, num_attention_heads=2, intermediate_size=16)
    encoder = MaskedAcousticModel(config).state_dict()
    write_encoder(tmp_path / "encoder", config, {k: v.numpy() for k, v in encoder.items()})
    lang = shutil.copytree(inputs / "lang", tmp_path / "lang")
    settings = [*SMALL, f"model.extractor.ckpt_file={tmp_path / 'encoder'}", "training.steps=2"]
    cli(*arguments(inputs, tmp_path / "exp", *settings, lang=lang))
    for folder in ("encoder", "lang", "exp/checkpoints"):
        shutil.rmtree(tmp_path / folder)
    moved = (tmp_path / "exp").rename(tmp_path / "moved")

    experiment = Experiment.load(moved)
    assert experiment.lang.search_graph().num_tokens == len(experiment.lexicon.tokens)
    for name, value in experiment.model.extractor.encoder.state_dict().items():
        assert torch.equal(value, encoder[f"encoder.{name}"])
    assert experiment.decoding == {} and not experiment.model.training
    save_decoding(experiment.folder, {"lm_scale": 0.7})
    assert Experiment.load(moved).decoding == {"lm_scale": 0.7}


def test_a_users_class_trains_but_loading_does_not_import_it(inputs, cli, tmp_path):
    name = "tests.training.test_acoustic:UsersModel"
    cli(*arguments(inputs, tmp_path / "exp", f"model.name={name}", "training.steps=2"))
    with pytest.raises(InputError, match="would run that code"):
        Experiment.load(tmp_path / "exp")
    tuning = cli(*arguments(inputs, tmp_path / "tuned", "--init", tmp_path / "exp"), status=2)
    assert "would run that code" in tuning.stderr


@pytest.mark.parametrize(
    ("model", "frame_seconds"),
    [
        ([*SMALL, "model.front_end.options={dim: 24, hop_seconds: 0.0125}"], 0.0375),
        ([f"model.name={__name__}:WaveformModel"], 0.02),
    ],
    ids=["filterbank", "waveform"],
)
def test_another_front_end_holds_from_training_to_decoding(
    inputs, cli, trained, tmp_path, monkeypatch, model, frame_seconds
):
    monkeypatch.setenv(TRUST_VARIABLE, f"{__name__}:WaveformModel")
    quick = "training.steps=1", "objective.mbr_start=1"
    cli(*arguments(inputs, tmp_path / "first", *model, *quick))
    cli(*arguments(inputs, tmp_path / "exp", "--init", tmp_path / "first", *quick))
    assert Experiment.load(tmp_path / "exp").model.frame_seconds == pytest.approx(frame_seconds)
    (found,), (usual,) = metrics(tmp_path / "exp", "valid"), metrics(trained[0], "valid")
    assert found["all_frames"] * frame_seconds == pytest.approx(
        usual["all_frames"] * 0.03, rel=0.02
    )
    cli("decode", tmp_path / "exp", inputs / "valid", "--out", tmp_path / "decode")
    assert len((tmp_path / "decode" / "hyp.txt").read_text().splitlines()) == 3


def test_a_model_without_a_bigram_is_fine_tuned_from_the_transcripts(inputs, trained, tmp_path):
    old = Experiment.load(trained[0])
    write_experiment(tmp_path, old.model, old.model_config, None, old.lang.folder)
    assert Experiment.load(tmp_path).bigram is None
    task = task_for(inputs, init=tmp_path)
    task.start()
    torch.testing.assert_close(task.model.state_dict(), old.model.state_dict())
    assert torch.equal(task.criterion.bigram.logits, task_for(inputs).criterion.bigram.logits)


def test_fine_tuning_starts_from_the_weights_and_p(inputs, cli, trained, tmp_path):
    cli(*arguments(inputs, tmp_path, "--init", trained[0], "optimizer.lr=1e-7", "training.steps=2"))
    old, new = Experiment.load(trained[0]), Experiment.load(tmp_path)
    torch.testing.assert_close(new.model.state_dict(), old.model.state_dict())
    torch.testing.assert_close(new.bigram, old.bigram)


def test_fine_tuning_to_another_token_set(inputs, cli, trained, tmp_path):
    old, task = Experiment.load(trained[0]), task_for(inputs, lang="letters", init=trained[0])
    fresh = task.model.output.weight.clone()
    task.start()
    torch.testing.assert_close(task.model.layers.state_dict(), old.model.layers.state_dict())
    rows = dict(zip(old.lexicon.tokens, old.model.output.weight, strict=True))
    letters = LangDir(inputs / "letters").tokens
    assert {"<blk>", "T"} <= set(letters) & set(rows) and "A" not in rows
    expected = torch.stack([rows.get(token, fresh[index]) for index, token in enumerate(letters)])
    assert torch.equal(task.model.output.weight, expected)
    cli(*arguments(inputs, tmp_path, "--init", trained[0], "training.steps=2", lang="letters"))
    assert Experiment.load(tmp_path).lexicon.tokens == letters


def test_mistakes_are_named(inputs, cli, trained, tmp_path):
    def error(out, *settings, **folders):
        return cli(*arguments(inputs, out, *settings, **folders), status=2).stderr

    exp = trained[0]
    assert "did you mean 'optimizer.lr'" in error(tmp_path, "optimizer.lrr=1")
    assert "the token set was" in error(exp, *SMALL, lang="letters")
    assert "the training set was" in error(exp, *SMALL, train="valid")
    assert "model.options.layers was 2, is now 3" in error(exp, *SMALL, "model.options.layers=3")
    assert "its own input" in error(exp, "--init", exp)
    assert "with shape" in error(tmp_path, "--init", exp, *SMALL, "model.options.width=16")
    assert "has no model.json" in error(tmp_path, "--init", inputs / "lang")


def test_a_model_with_another_models_files_is_refused(inputs, trained, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "exp")
    description = json.loads((folder / "model.json").read_text())

    def refused(message, **changes):
        (folder / "model.json").write_text(json.dumps(description | changes))
        with pytest.raises(InputError, match=message):
            Experiment.load(folder)

    refused("format_version 3", format_version=3)
    refused("as token 1", tokens=["<blk>", *description["tokens"][:0:-1]])
    refused("topology", topology="modified")
    refused("tensor|shape", model={"name": "tdnn"})
    shutil.rmtree(folder / "lang")
    shutil.copytree(inputs / "letters", folder / "lang")
    refused(r"has \d+ tokens, and the model has \d+")


def test_the_command_runs_under_torchrun(inputs, trained, tmp_path):
    result = torchrun("-m", "snowfall_like", *arguments(inputs, tmp_path, *SMALL))
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("step 8 valid") == 1
    (both,), (one,) = metrics(tmp_path, "valid"), metrics(trained[0], "valid")
    assert both["all_frames"] == one["all_frames"]
    start = task_for(inputs, *SMALL).criterion.bigram.log_probs()
    assert not torch.allclose(Experiment.load(tmp_path).bigram, start)
