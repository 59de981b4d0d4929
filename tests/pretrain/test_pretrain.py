import base64
import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image

from snowfall_like.base.storage import read_arrays
from snowfall_like.data.loader import evaluation_batches
from snowfall_like.data.prepare import PrepareConfig, prepare
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.models.encoders.encoder import Projection, normalize_utterances
from snowfall_like.models.encoders.encoder_file import FORMAT_VERSION, WEIGHTS
from snowfall_like.recipes.demo_speech.corpus import write_corpus
from snowfall_like.recognition.model_folder import Experiment
from snowfall_like.training.pretrain.config import read_pretrain_config
from snowfall_like.training.pretrain.spectrogram import Spectrograms
from snowfall_like.training.pretrain.task import MaskedAcousticTask

RECIPE = Path(__file__).parents[2] / "egs/librispeech/conf/pretrain-small.yaml"
TINY = [
    "encoder.hidden_size=32",
    "encoder.intermediate_size=32",
    "encoder.num_attention_heads=2",
    "data.batch_seconds=12",
    "training.precision=float32",
]


@pytest.fixture(scope="module")
def untranscribed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrain")
    write_corpus(folder / "corpus", train_utterances=6, test_utterances=0, valid_utterances=0)
    for text in (folder / "corpus" / "train").rglob("*.txt"):
        text.unlink()
    settings = PrepareConfig(allow_untranscribed=True, speed_perturb=True)
    prepare(folder / "corpus" / "train", folder / "data", settings)
    return folder / "data"


@pytest.fixture(scope="module")
def pretrain(cli, untranscribed):
    def run(out, *settings, status=0):
        data = "--train", untranscribed, "--valid", untranscribed
        arguments = "--config", RECIPE, *data, "--out", out, *TINY, *settings
        return cli("pretrain", *arguments, status=status)

    return run


@pytest.fixture(scope="module")
def trained(pretrain, tmp_path_factory):
    out = tmp_path_factory.mktemp("encoder")
    # The recipe's rate and decay are made for a far longer run.
    schedule = "training.steps=200", "optimizer.lr=0.006", "optimizer.decay_share=0.5"
    return out, pretrain(out, *schedule, "attention_maps=true")


def test_it_learns_without_transcripts_and_reports_the_baseline(trained):
    out, result = trained
    errors = json.loads((out / "reconstruction.json").read_text())
    assert max(errors["model"], errors["interpolation"]) < 0.95 * errors["mean"]
    assert f"model {errors['model']:.4f}, linear interpolation" in result.stdout


def panels(path):
    """Each title with its picture's brightness, which rises with the value."""
    root, found = ElementTree.parse(path).getroot(), {}
    for text, image in zip(root.findall(".//{*}text"), root.findall(".//{*}image"), strict=True):
        content = io.BytesIO(
            base64.b64decode(image.get("{http://www.w3.org/1999/xlink}href").partition(",")[2])
        )
        found[text.text.split(" (")[0]] = np.asarray(Image.open(content).convert("L"), float)
    return found


def test_the_pictures_show_the_features_their_masks_and_each_head(trained, untranscribed):
    shown = panels(trained[0] / "reconstruction.svg")
    assert list(shown) == ["input", "altered input", "reconstruction"]
    batch = next(evaluation_batches(PreparedSet(untranscribed)))
    features = batch.features[0, : min(batch.lengths[0], 600)].numpy()
    expected = ((features - features.mean(0)) / features.std(0)).T[::-1]  # low bins at the foot
    frames = min(expected.shape[1], shown["input"].shape[1])
    input_, altered, restored = (
        np.corrcoef(picture[:, :frames].ravel(), expected[:, :frames].ravel())[0, 1]
        for picture in shown.values()
    )
    assert input_ > 0.98 and 0.4 < altered < input_ and 0.4 < restored < input_
    assert not np.array_equal(shown["altered input"], shown["reconstruction"])

    heads = panels(trained[0] / "attention.svg")
    assert list(heads) == [f"layer {n}, head {h}" for n in (0, 1) for h in (0, 1)]
    # The recipe's heads start on the next frame and on the one before, and stay near them.
    first, second = (heads[f"layer 0, head {h}"] for h in (0, 1))
    assert np.trace(first, 1) > np.trace(first, -1) and np.trace(second, -1) > np.trace(second, 1)


def test_the_loss_is_the_mean_l1_over_the_altered_cells(untranscribed):
    prepared = PreparedSet(untranscribed)
    zeroed = ["alteration.zero_probability=1", "alteration.replace_probability=0"]
    config = read_pretrain_config(RECIPE, [*TINY, *zeroed, "alteration.noise_probability=0"])
    task, batch = (
        MaskedAcousticTask(config, prepared, prepared).eval(),
        next(evaluation_batches(prepared)),
    )
    loss, seen = task(batch, 0.0), task.reconstruct(batch, config.alteration)
    changed = seen.altered != seen.clean
    expected = torch.nn.functional.l1_loss(seen.prediction[changed], seen.clean[changed])
    assert (loss.total / loss.count).item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("pre_norm", [False, True])
def test_bfloat16_gives_nearly_the_gradient_of_float32(make_encoder, pre_norm):
    model = make_encoder(pre_layer_norm=pre_norm)[1]
    features, gradients = torch.randn(2, 12, 80), []
    for half in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            loss = model(features, torch.tensor([12, 7]))[0].float().square().mean()
        gradients.append(torch.autograd.grad(loss, model.encoder.input.weight)[0].flatten())
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


@pytest.mark.parametrize("frames", [96, 101])
def test_a_projection_of_many_rows_equals_torchs_linear_layer(frames):
    torch.manual_seed(0)
    layer, inputs = Projection(24, 40), torch.randn(3, frames, 24, requires_grad=True)
    ours, theirs = (
        (output, *torch.autograd.grad(output.sin().sum(), [inputs, *layer.parameters()]))
        for output in (layer(inputs), torch.nn.functional.linear(inputs, *layer.parameters()))
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_a_resumed_run_ends_with_the_same_weights(pretrain, tmp_path):
    settings = "training.steps=4", "training.checkpoint_steps=2", "encoder.hidden_dropout_prob=0.1"
    pretrain(tmp_path, *settings)
    unbroken = read_arrays(tmp_path / WEIGHTS, FORMAT_VERSION)
    max((tmp_path / "checkpoints").iterdir()).unlink()
    assert "resuming from step 2" in pretrain(tmp_path, *settings).stderr
    np.testing.assert_equal(read_arrays(tmp_path / WEIGHTS, FORMAT_VERSION), unbroken)


def test_a_part_is_loaded_and_the_encoder_saved_alone(pretrain, trained, tmp_path):
    start = f"init={trained[0]}", "training.steps=1", "optimizer.lr=1e-9", "target=spectrogram"
    assert "head.output.weight" in pretrain(tmp_path / "misfit", *start, status=2).stderr
    pretrain(tmp_path / "new", *start, "init_parts=[encoder]", "save=encoder")
    old, new = (read_arrays(f / WEIGHTS, FORMAT_VERSION) for f in (trained[0], tmp_path / "new"))
    assert set(new) == {name for name in old if name.startswith("encoder.")}
    assert all(np.allclose(new[name], old[name], atol=1e-6) for name in new)


def test_spectrograms_line_up_with_the_filterbanks_at_every_speed(untranscribed):
    prepared = PreparedSet(untranscribed)
    spectrograms, batch = Spectrograms(prepared, 1025), next(evaluation_batches(prepared))
    assert any("sp0.9" in name for name in batch.cut_ids)
    size = batch.features.shape[1]
    linear = spectrograms.normalized(batch.cut_ids, batch.lengths.tolist(), size)
    mel = normalize_utterances(batch.features, batch.lengths)[:, :, spectrograms.channel_of_bin]

    def agreement(shift):
        return torch.cosine_similarity(linear.roll(shift, 1).flatten(1), mel.flatten(1))

    assert (agreement(0) > torch.maximum(agreement(-1), agreement(1)).clamp(min=0.6)).all()


def test_the_default_optimiser_is_teras_and_spec_augment_is_off():
    config = read_pretrain_config(None, ["data.batch_seconds=9"])
    optimizer = config.optimizer
    assert (optimizer.lr, optimizer.weight_decay, optimizer.warmup_share) == (2e-4, 0.01, 0.07)
    assert (optimizer.name, optimizer.schedule) == ("AdamW", "linear")
    assert config.data.frequency_masks == config.data.time_masks_per_second == 0


@pytest.mark.parametrize("frozen", [True, False])
def test_a_model_trains_on_the_encoder_and_loads_without_it(
    cli, trained, demo_run, tmp_path, frozen
):
    encoder = shutil.copytree(trained[0], tmp_path / "encoder")
    settings = [f"model.extractor.ckpt_file={encoder}", f"model.extractor.no_grad={frozen}"]
    settings += ["model.options.width=16", "training.steps=4", "data.batch_seconds=10"]
    settings += ["loss.mbr_weight=0.1", "--config", RECIPE.with_stem("pretrain-finetune")]
    data = demo_run / "data" / "test"
    arguments = "--train", data, "--valid", data, "--lang", demo_run / "lang"
    cli("train", *settings, *arguments, "--out", tmp_path / "exp")
    before = read_arrays(encoder / WEIGHTS, FORMAT_VERSION)["encoder.input.weight"]
    shutil.rmtree(encoder)
    after = Experiment.load(tmp_path / "exp").model.extractor.encoder.input.weight.detach()
    assert np.allclose(after, before, atol=0.05) and np.array_equal(after, before) == frozen
