import shutil
import time

import pytest
import torch
from safetensors.torch import load_file

from snowfall_like.base.errors import InputError
from snowfall_like.models.encoders import frozen as frozen_part
from snowfall_like.models.encoders.encoder import (
    EncoderConfig,
    MaskedAcousticModel,
    normalize_utterances,
    stack_frames,
)
from snowfall_like.models.encoders.encoder_file import write_encoder
from snowfall_like.models.registry import ModelConfig, build_model
from snowfall_like.recognition.model_folder import Experiment, StoredModel
from tests.pretend_device import PretendDevice
from tests.pretrain.test_s3prl import checkpoint, convert
from tests.pretrained.tiny import ctc_model, whisper
from tests.training.toy import metrics

QUICK = "training.steps=4", "training.log_steps=1", "training.checkpoint_steps=2"
PHASES = "objective={ctc_warmup: 0.25, mbr_start: 0.5, mbr_ramp: 0}", "loss.search_beam=6"
HEAD = "model.options={width: 16, layers: 1, subsampling: 2}"


def pretrained(name, **options):
    model = build_model(ModelConfig("linear", encoder={"name": str(name), **options}), 5)
    model.load_pretrained()
    return model.eval()


@pytest.fixture
def train(cli, speech, tmp_path):
    data = shutil.copytree(speech / "data", tmp_path / "data")

    def run(out, *settings, lang=speech / "lang", status=0):
        folders = "--train", data, "--valid", data, "--lang", lang, "--out", tmp_path / out
        return cli(
            "train", *folders, *QUICK, *PHASES, "data.batch_seconds=8", *settings, status=status
        )

    return run


@torch.no_grad()
def test_whispers_states_are_its_own_on_a_full_window(tmp_path):
    encoder = whisper(tmp_path)
    import transformers

    samples = torch.cat([0.1 * torch.randn(15000), torch.zeros(1000)])
    features = transformers.WhisperFeatureExtractor(chunk_length=1)
    mels = features(samples.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    (found,), _ = pretrained(tmp_path, frozen="none")._states(
        samples[None, :, None], torch.tensor([16000])
    )
    torch.testing.assert_close(found, encoder(mels).last_hidden_state, atol=1e-4, rtol=0)


@pytest.mark.parametrize("frozen", ["none", 1, "all"])
@torch.no_grad()
def test_whisper_runs_on_each_length_and_padding_changes_nothing(tmp_path, frozen):
    whisper(tmp_path)
    model, lengths = pretrained(tmp_path, frozen=frozen, layers="all"), [3300, 40000, 16000, 100]
    inputs = 0.1 * torch.randn(4, 40000, 1)
    together, counts = model(inputs, torch.tensor(lengths))
    assert counts.tolist() == [10, 125, 50, 0] and model.frame_seconds == pytest.approx(0.02)
    for row, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        alone, _ = model(inputs[row : row + 1, :length], torch.tensor([length]))
        torch.testing.assert_close(together[row, :count], alone[0, :count], atol=1e-4, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(("frozen", "expected"), [("none", True), (0, False)])
def test_a_frozen_stem_leaves_onednn_no_code_to_keep_for_each_length(hub_model, frozen, expected):
    model = pretrained(hub_model[0], frozen=frozen)
    with torch.autograd.profiler.profile() as profile:
        model(0.1 * torch.randn(1, 48000, 1), torch.tensor([48000]))
    assert any("mkldnn_convolution" in event.name for event in profile.function_events) == expected
    assert torch.backends.mkldnn.enabled


@torch.no_grad()
def test_the_head_reads_the_weighted_sum_of_transformers_states(hub_model):
    folder, theirs, features, _ = hub_model
    samples = 0.1 * torch.randn(8000)
    model = pretrained(folder, frozen="none", layers=[0, 2])
    assert len(model.encoder.network.encoder.layers) == 2
    model.layer_weights.copy_(torch.tensor([1.0, 3.0]).log())
    batch = samples[None, :, None], torch.tensor([8000])
    model.standardise([batch])
    inputs = features(samples.numpy(), sampling_rate=16000, return_tensors="pt").input_values
    states = theirs(inputs, output_hidden_states=True).hidden_states
    first, _, third, _ = ((s - s.mean(1)) / s.std(1, unbiased=False) for s in states)
    expected = model.head.output(0.25 * first + 0.75 * third).log_softmax(2)
    torch.testing.assert_close(model(*batch)[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("more", [{}, {"pre_layer_norm": True, "max_input_length": 12}])
@torch.no_grad()
def test_our_own_encoder_gives_its_own_layers(tmp_path, more):
    sizes = dict(hidden_size=16, num_attention_heads=2, intermediate_size=24, downsample_rate=2)
    config = EncoderConfig(**sizes, initializer_range=0.2, **more)
    own = MaskedAcousticModel(config).eval()
    write_encoder(tmp_path, config, {k: v.numpy() for k, v in own.state_dict().items()})
    features, lengths = torch.randn(2, 31, 80), torch.tensor([31, 17])
    stacked = stack_frames(normalize_utterances(features, lengths), 2)
    expected = own.encoder(stacked, torch.tensor([15, 8])).layers
    for setting, tolerance in ("none", 1e-4), (2, 2e-2):
        found, counts = pretrained(tmp_path, layers="all", frozen=setting)._states(
            features, lengths
        )
        assert counts.tolist() == [15, 8]
        for ours, theirs in zip(found[1:], expected, strict=True):
            torch.testing.assert_close(ours[0], theirs[0], atol=tolerance, rtol=0)
            torch.testing.assert_close(ours[1, :8], theirs[1, :8], atol=tolerance, rtol=0)


def test_s3prls_file_is_read_as_its_converted_folder(tmp_path):
    content = checkpoint()
    convert(content, tmp_path)
    torch.save(content, tmp_path / "states.ckpt")
    (folder,) = (path.parent for path in tmp_path.rglob("encoder.json"))
    direct, converted = (pretrained(path).encoder for path in (tmp_path / "states.ckpt", folder))
    torch.testing.assert_close(direct.state_dict(), converted.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("setting", "still"), [("none", 0), (0, 1), (-1, 3), ("all", 4)], ids=str)
def test_only_the_parts_above_the_frozen_ones_learn(train, imported, tmp_path, setting, still):
    train("exp", "--init", imported, f"model.encoder.frozen={setting}", lang=imported / "lang")
    assert {"ctc", "mmi", "mbr"} <= set(metrics(tmp_path / "exp", "train")[2])
    before, after = (Experiment.load(exp).model for exp in (imported, tmp_path / "exp"))

    def weights(model, number):
        parts = model.encoder.part(number) if number < 4 else [model.head]
        return torch.cat([weight.flatten() for part in parts for weight in part.parameters()])

    same = [torch.equal(weights(before, n), weights(after, n)) for n in range(5)]
    assert same == [True] * still + [False] * (5 - still)


@pytest.mark.parametrize(
    ("kind", "precision"),
    [("wav2vec2", "float32"), ("parakeet_ctc", "bf16"), ("wav2vec2-bert", "float32")],
)
def test_low_rank_updates_alone_are_checkpointed_resume_and_are_merged(
    train, cli, speech, tmp_path, kind, precision
):
    pytest.importorskip("peft")
    ctc_model(tmp_path / "hub", kind)
    start, exp, lang = tmp_path / "start", tmp_path / "exp", tmp_path / "lang"
    cli("import", tmp_path / "hub", "--out", start)
    cli("lang", "--like", start, "--transcripts", speech / "data", "--out", lang)
    encoder = "model.encoder={rank: 2, time_mask_share: 0.2, channel_mask_share: 0.2}"
    more = "optimizer.encoder_lr=0.01", f"training.precision={precision}", "loss.mbr_weight=0"
    train("exp", "--init", start, encoder, *more, lang=lang)
    last = exp / "checkpoints/step-00000004.safetensors"
    saved = [name for name in load_file(last) if name.startswith("weights.model.encoder.")]
    saved = [name for name in saved if not name.endswith("num_batches_tracked")]
    assert saved and all(".lora_" in name for name in saved)

    before, after = (StoredModel.read(folder).weights for folder in (start, exp))
    assert before.keys() == after.keys()
    changes = {k: after[k] - before[k] for k in before if k.startswith("encoder.")}
    changes = {name: change for name, change in changes.items() if change.any()}
    assert len(changes) == len(saved) // 2  # norms, their statistics and convolutions are as before
    assert {int(torch.linalg.matrix_rank(change, atol=1e-5)) for change in changes.values()} == {2}

    whole = (exp / "model.safetensors").read_bytes()
    last.unlink()
    (exp / "model.safetensors").unlink()
    assert "resuming from step 2" in train("exp", "--init", start, encoder, *more, lang=lang).stderr
    assert (exp / "model.safetensors").read_bytes() == whole


@pytest.mark.parametrize(("kind", "frozen"), [("parakeet_ctc", "none"), ("wavlm", 1)])
@torch.no_grad()
def test_merged_updates_give_the_scores_that_were_trained(tmp_path, kind, frozen):
    pytest.importorskip("peft")
    ctc_model(tmp_path, kind)
    model, plain = (pretrained(tmp_path, frozen=frozen) for _ in range(2))
    model.add_updates(2, torch.float32)
    for weight in model.encoder.parameters():
        weight += 0.1 * torch.randn_like(weight) * weight.requires_grad
    batch = 0.1 * torch.randn(2, 9000, 1), torch.tensor([9000, 9000])
    plain.head = model.head
    assert not torch.allclose(plain(*batch)[0], model.eval()(*batch)[0], atol=0.01)
    plain.load_state_dict(model.merged_weights())
    torch.testing.assert_close(plain(*batch), model(*batch), atol=1e-4, rtol=0)


def test_a_feature_extractors_output_is_masked_in_training_only(tmp_path):
    ctc_model(tmp_path, "parakeet_ctc")
    model = pretrained(tmp_path, frozen="none", time_mask_share=0.2, channel_mask_share=0.3)
    seen = []
    model.encoder.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0] == 0))
    for is_training in True, False:
        model.train(is_training)(torch.randn(40, 32000, 1), torch.full((40,), 32000))
    masked, plain = (zeros[:, :-1] for zeros in seen)
    assert not plain.any()
    # Spans may overlap.
    assert masked.all(2).float().mean() == pytest.approx(0.18, abs=0.05)
    assert masked.all(1).float().mean() == pytest.approx(0.26, abs=0.08)


def test_the_encoder_has_its_own_rate(train, imported, tmp_path):
    rates = "optimizer={lr: 0.01, encoder_lr: 0.0002, schedule: none, weight_decay: 0}"
    train("exp", "--init", imported, rates, "training.steps=1", lang=imported / "lang")
    before, after = (StoredModel.read(exp).weights for exp in (imported, tmp_path / "exp"))
    # Adam's first step moves a weight by the rate.
    for part, rate in ("encoder.", 0.0002), ("head.", 0.01):
        moves = [(after[k] - before[k]).abs().max() for k in before if k.startswith(part)]
        assert max(moves) == pytest.approx(rate, rel=0.01)


def test_the_frozen_part_runs_once_and_the_cache_changes_no_result(
    train, hub_model, tmp_path, stems, cli
):
    encoder = f"model.encoder={{name: {hub_model[0]}, frozen: 2, layers: [1, 3]}}"
    masks = "model.encoder.time_mask_share=0.2", "model.encoder.channel_mask_share=0.1"
    settings = encoder, *masks, HEAD, "training.steps=8"
    train("cold", *settings)
    assert stems.count(0) == 6 and metrics(tmp_path / "cold", "train")[-1]["epoch"] > 1
    files = sorted((tmp_path / "data/encoder-cache").rglob("*.safetensors"))
    assert len(files) == 12
    files[-1].write_bytes(files[-1].read_bytes()[:-9])
    stems.clear()
    train("mended", *settings)
    cli("decode", tmp_path / "cold", tmp_path / "data", "--out", tmp_path / "words")
    assert stems == [2]
    train("uncached", *settings, "data.cache_encoder=false")
    assert stems.count(0) > 12
    shutil.copytree(tmp_path / "cold", tmp_path / "resumed")
    shutil.rmtree(tmp_path / "data/encoder-cache")
    for name in "checkpoints/step-00000008", "checkpoints/step-00000006", "model":
        (tmp_path / f"resumed/{name}.safetensors").unlink()
    assert "resuming from step 4" in train("resumed", *settings).stderr
    runs = "cold", "mended", "uncached", "resumed"
    assert len({(tmp_path / run / "model.safetensors").read_bytes() for run in runs}) == 1


def test_augmentation_that_is_asked_for_reaches_a_frozen_encoder(train, hub_model, tmp_path, stems):
    encoder = f"model.encoder={{name: {hub_model[0]}, frozen: all}}"
    train("exp", encoder, HEAD, "data.gain_db=3")
    assert stems.count(0) > 12 and not (tmp_path / "data/encoder-cache").exists()


def test_filling_the_cache_does_not_count_against_minutes(train, hub_model, tmp_path, monkeypatch):
    hours, now, compute = [], time.monotonic, frozen_part._next_state
    monkeypatch.setattr(time, "monotonic", lambda: now() + 3600 * len(hours))
    monkeypatch.setattr(frozen_part, "_next_state", lambda *a: hours.append(1) or compute(*a))
    monkeypatch.setattr("snowfall_like.training.acoustic.ENCODER_STATISTICS_HOURS", 0.001)
    encoder = f"model.encoder={{name: {hub_model[0]}, frozen: all}}"
    train("exp", encoder, HEAD, "training.minutes=30")
    assert metrics(tmp_path / "exp", "train")[-1]["step"] == 4


def test_other_weights_do_not_read_the_cache(hub_model, tmp_path):
    batch, outputs = (0.1 * torch.randn(1, 4000, 1), torch.tensor([4000])), []
    for change in 0, 1:
        model = pretrained(hub_model[0], frozen="all")
        model.encoder.network.feature_projection.projection.bias[0] += change
        expected = model(*batch)[0]
        model.cache = model.open_cache(tmp_path, writes=True)
        assert torch.equal(model(*batch)[0], expected)
        outputs.append(expected)
    assert len(list(tmp_path.iterdir())) == 2


@torch.no_grad()
def test_a_finished_model_scores_each_utterance_once(hub_model, tmp_path):
    inputs, lengths = 0.1 * torch.randn(3, 6000, 1), torch.tensor([6000, 2500, 4000])
    for change in 0, 1:
        model, heard = pretrained(hub_model[0], frozen="none"), []
        model.head.output.bias[0] += change
        expected, counts = model(inputs, lengths)
        model.head.register_forward_pre_hook(lambda _, given, h=heard: h.append(len(given[0])))
        model.keep_scores(tmp_path)
        for rows in [1], [0, 1, 2], [2, 0]:
            found, sizes = model(inputs[rows], lengths[rows])
            assert torch.equal(sizes, counts[rows])
            for own, size, row in zip(found, sizes, rows, strict=True):
                torch.testing.assert_close(own[:size], expected[row, :size], atol=1e-5, rtol=0)
        assert heard == [1, 2]


def test_validation_takes_only_the_hours_that_it_may(train, hub_model, tmp_path):
    encoder = f"model.encoder={{name: {hub_model[0]}, frozen: all}}"
    train("whole", encoder, HEAD)
    train("part", encoder, HEAD, "data.max_valid_hours=0.001")
    whole, part = (metrics(tmp_path / run, "valid")[-1]["frames"] for run in ("whole", "part"))
    assert 0 < part < whole / 2
    assert (
        len({(tmp_path / run / "model.safetensors").read_bytes() for run in ("whole", "part")}) == 1
    )


def test_a_new_head_on_whisper_stands_alone(train, cli, speech, tmp_path):
    whisper(tmp_path / "hub")
    encoder = f"model.encoder={{name: {tmp_path / 'hub'}, frozen: all, layers: all}}"
    train("exp", encoder, HEAD, "optimizer.name=muon")
    shutil.rmtree(tmp_path / "hub")
    model = Experiment.load(tmp_path / "exp").model
    assert model.frame_seconds == pytest.approx(0.04) and model.layer_weights.abs().min() > 0
    train("again", "--init", tmp_path / "exp", "model.encoder.frozen=1", "training.steps=1")
    assert Experiment.load(tmp_path / "again").model.frozen == 1
    cli("prepare", speech / "corpus/train", "--out", tmp_path / "data")
    assert not (tmp_path / "data/encoder-cache").exists()
    assert (
        "%WER" in cli("decode", tmp_path / "exp", tmp_path / "data", "--out", tmp_path / "w").stdout
    )


@pytest.mark.parametrize("setting", ["none", 1])
def test_no_tensor_is_left_on_the_wrong_device(train, imported, tmp_path, monkeypatch, setting):
    monkeypatch.setattr("snowfall_like.engines.intersect._on_gpu", lambda *_: "cpu")
    encoder = f"model.encoder={{frozen: {setting}, time_mask_share: 0.1, channel_mask_share: 0.1}}"
    with PretendDevice():
        result = train("exp", "--init", imported, encoder, lang=imported / "lang")
    assert "on cuda:0" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": 4}, "has 3 layers"),
        ({"layers": [1, 9]}, "layers cannot be 9"),
        ({"layers": []}, "layers is empty"),
        ({"freeze": 1}, "model.encoder.frozen"),
        ({"name": None}, "name is missing"),
    ],
)
def test_mistakes_are_named(hub_model, options, message):
    with pytest.raises(InputError, match=message):
        build_model(ModelConfig(encoder={"name": str(hub_model[0])} | options), 5)
