import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence

from snowfall_like import Recognizer
from snowfall_like.base.errors import InputError
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.models.encoders import fixed, pretrained
from snowfall_like.recognition.importing import open_model
from snowfall_like.recognition.model_folder import Experiment
from tests.pretrained.tiny import VOCABULARY, ctc_model, whisper

STABLE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
KINDS = {
    "wav2vec2": ("wav2vec2", {}),
    "mms": ("wav2vec2", STABLE | {"adapter_attn_dim": 4}),
    "with-adapter": ("wav2vec2", {"add_adapter": True, "num_adapter_layers": 1}),
    "hubert": ("hubert", {"normalise": False}),
    "wavlm": ("wavlm", {}),
    "wavlm-large": ("wavlm", STABLE),
    "data2vec": ("data2vec-audio", {"num_conv_pos_embeddings": 2, "conv_pos_kernel_size": 5}),
    "unispeech": ("unispeech", {}),
    "unispeech-sat": ("unispeech-sat", {}),
    "conformer": ("wav2vec2-conformer", {"conv_depthwise_kernel_size": 5}),
    "sew": ("sew", {}),
    "sew-d": ("sew-d", {"position_buckets": 8}),
    "parakeet": ("parakeet_ctc", {}),
    "bert": ("wav2vec2-bert", {}),
    "bert-with-adapter": ("wav2vec2-bert", {"add_adapter": True}),
    "lasr": ("lasr_ctc", {}),
    "omniasr": ("omniasr_ctc", {}),
}
BLANK_FIRST = [len(VOCABULARY) - 1, *range(len(VOCABULARY) - 1)]


def noise(samples):
    return (0.1 * np.random.default_rng(samples).standard_normal(samples) + 0.02).astype("float32")


@torch.no_grad()
def theirs(model, features, samples):
    inputs = features(samples, sampling_rate=16000, return_tensors="pt")
    scores = model(**inputs).logits[0].log_softmax(1)
    if {
        "input_features",
        "attention_mask",
    } <= inputs.keys():  # its extractor may add a row of padding
        name = (
            "feat_extract_output_lengths"
            if hasattr(model, "lm_head")
            else "subsampling_output_length"
        )
        return scores[: getattr(model, f"_get_{name}")(inputs.attention_mask.sum())]
    return scores


@torch.no_grad()
def ours(exp, *utterances):
    inputs = pad_sequence([torch.from_numpy(each)[:, None] for each in utterances], True)
    output, lengths = Experiment.load(exp).model(inputs, torch.tensor([*map(len, utterances)]))
    return [rows[:length] for rows, length in zip(output, lengths, strict=True)]


@pytest.mark.parametrize("name", KINDS)
def test_log_probabilities_are_transformers_own_alone_and_padded(cli, tmp_path, name):
    kind, settings = KINDS[name]
    model, features, _ = ctc_model(tmp_path / "hub", kind, **settings)
    cli("import", tmp_path / "hub", "--out", tmp_path / "exp")
    shutil.rmtree(tmp_path / "hub")
    utterances = noise(9100), noise(3900), noise(16300)
    batched = ours(tmp_path / "exp", *utterances, noise(3))
    assert len(batched.pop()) == 0
    for samples, found in zip(
        [*utterances, utterances[1]],
        [*batched, *ours(tmp_path / "exp", utterances[1])],
        strict=True,
    ):
        expected = theirs(model, features, samples)[:, BLANK_FIRST]
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("kind", "boundary"), [("wav2vec2", 0), ("parakeet_ctc", 2)])
def test_without_an_lm_the_words_are_the_greedy_ones(cli, tmp_path, kind, boundary):
    model, features, tokenizer = ctc_model(tmp_path / "hub", kind)
    samples, (*_, head) = noise(48500), model.children()
    with torch.no_grad():
        # Every token gets the same chance, and then the word boundary and the blank a better one.
        head.bias -= theirs(model, features, samples).mean(0)
        head.bias[tokenizer.unk_token_id] = -50
        for column in boundary, -1:
            scores = theirs(model, features, samples)
            head.bias[column] += (scores.amax(1) - scores[:, column]).quantile(0.25)
    model.save_pretrained(tmp_path / "hub")
    cli("import", tmp_path / "hub", "--out", tmp_path / "exp")
    soundfile.write(tmp_path / "a.wav", samples, 16000, "FLOAT")
    scores = theirs(model, features, samples)[:, BLANK_FIRST]
    expected = tokenizer.decode([BLANK_FIRST[n] for n in scores.argmax(1)]).split()
    assert len(expected) > 2
    for folder in "exp", "hub":
        assert cli("transcribe", tmp_path / folder, tmp_path / "a.wav").stdout.split() == expected
    # Parakeet has a frame for the last 420 samples too.
    (found,) = Recognizer.load(tmp_path / "hub").scorer.batch([samples[:, None]])
    np.testing.assert_allclose(found[: len(scores)], scores, atol=2e-4)


def test_decode_takes_a_model_that_was_not_imported(cli, hub_model, imported, speech, tmp_path):
    for name, model in ("hub", hub_model[0]), ("exp", imported):
        assert "%WER" in cli("decode", model, speech / "data", "--out", tmp_path / name).stdout
    found = (tmp_path / "hub/hyp.txt").read_text()
    assert found == (tmp_path / "exp/hyp.txt").read_text() and len(found.split()) > 6
    arguments = hub_model[0], speech / "data", "--out", tmp_path / "hub", "--save-best"
    assert "`import` this model first" in cli("decode", *arguments, status=2).stderr


@pytest.mark.parametrize("blank", [0, 1])
def test_the_blank_of_a_model_from_fairseq_is_found_by_listening(tmp_path, blank):
    model, _, _ = ctc_model(tmp_path, pad_token_id=1)
    with torch.no_grad():
        model.lm_head.bias[blank] += 20
    model.save_pretrained(tmp_path)
    tokens = ["<s>", "[PAD]", *VOCABULARY[:-2]]
    (tmp_path / "vocab.json").write_text(json.dumps({t: n for n, t in enumerate(tokens)}))
    opened = open_model(tmp_path)
    assert opened.lang.tokens[:3] == ["<blk>", tokens[1 - blank], "|"]
    assert (opened.model(torch.zeros(1, 4000, 1), torch.tensor([4000]))[0].argmax(2) == 0).all()


@pytest.mark.skipif(torch.__version__ < "2.6", reason="pickles need torch 2.6")
def test_pickled_weights_are_read_if_they_hold_no_code(cli, hub_model, imported, tmp_path):
    hub = shutil.copytree(hub_model[0], tmp_path / "hub", ignore=shutil.ignore_patterns("model.*"))
    weights = hub_model[1].state_dict()
    torch.save(weights | {"more": Path("here")}, hub / "pytorch_model.bin")
    assert "Nothing was run" in cli("import", hub, "--out", tmp_path / "exp", status=2).stderr
    torch.save(weights, hub / "pytorch_model.bin")
    cli("import", hub, "--out", tmp_path / "exp")
    assert torch.equal(*(ours(exp, noise(5000))[0] for exp in (tmp_path / "exp", imported)))


@pytest.mark.parametrize("kind", ["wav2vec2", "parakeet_ctc"])
@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_a_large_encoder_decodes_in_bfloat16_where_that_is_quick(
    tmp_path, monkeypatch, kind, has_bfloat16
):
    model, features, _ = ctc_model(tmp_path, kind)
    monkeypatch.setattr(pretrained, "LARGE_ENCODER", 0)
    monkeypatch.setattr(pretrained, "has_bfloat16", lambda _: has_bfloat16)
    monkeypatch.setattr(fixed, "_TABLE_FRAMES", 10)
    for precision in "auto", "float32":
        scorer = Recognizer.load(tmp_path, precision=precision, device="cpu").scorer
        for sizes in (9100, 3900), (16300, 9100):
            found = scorer.batch([noise(size)[:, None] for size in sizes])[0]
            expected = theirs(model, features, noise(sizes[0]))[:, BLANK_FIRST].numpy()
            error = np.abs(found[: len(expected)] - expected).mean()
            assert 1e-4 < error < 0.05 if has_bfloat16 and precision == "auto" else error < 1e-4


def test_with_an_lm_its_words_are_found(cli, hub_model, tmp_path):
    (tmp_path / "lm.txt").write_text("the cat sat\nthe dog sat\n")
    cli("import", hub_model[0], "--out", tmp_path / "exp", "--lm-text", tmp_path / "lm.txt")
    recognizer = Recognizer.load(tmp_path / "exp")
    tokens = Experiment.load(tmp_path / "exp").lang.tokens
    # The network slightly prefers a k to the c, and is sure of a word that the LM lacks.
    scores = np.full((11, len(tokens)), -20, np.float32)
    scores[range(11), [tokens.index(letter) for letter in "the|kat|zip"]] = 0
    scores[4, tokens.index("c")] = -0.5
    recognizer.scorer.windowed = lambda _: [scores]
    assert recognizer.transcribe(noise(3520)).text.lower() == "the cat zip"


def test_a_prior_is_taken_from_the_scores(imported, tmp_path):
    prior, samples = tmp_path / "prior.txt", [noise(4000)[:, None]]
    prior.write_text("400\n" + "4\n" * (len(VOCABULARY) - 1))
    (plain,) = Recognizer.load(imported).scorer.batch(samples)
    (found,) = Recognizer.load(imported, prior=prior, prior_scale=0.5).scorer.batch(samples)
    np.testing.assert_allclose((found - plain)[0], np.log([1] + [10] * 29), atol=1e-5)
    prior.write_text("400 4")
    with pytest.raises(InputError, match="each of the 30 tokens"):
        Recognizer.load(imported, prior=prior)


def test_any_word_is_aligned_by_its_letters(imported):
    recognizer = Recognizer.load(imported, max_mismatch=1000)
    words = recognizer.align(noise(16000), "Odd words!").words
    assert ["".join(phone.phone for phone in word.phones) for word in words] == ["odd", "words"]
    assert 0 <= words[0].start < words[1].start < words[1].end <= 1


def test_decode_is_greedy_unless_it_is_given_a_lang(cli, imported, speech, tmp_path):
    sources = "--tokens", imported / "lang/tokens.txt", "--transcripts", speech / "data"
    cli("lang", *sources, "--out", tmp_path / "lang")
    for method, more in ("lexicon-free", []), ("best-path", ["--lang", tmp_path / "lang"]):
        cli("decode", imported, speech / "data", "--out", tmp_path / method, *more)
        assert json.loads((tmp_path / method / "wer.json").read_text())["method"] == method


def test_a_grammar_needs_no_lm(imported, tmp_path):
    (tmp_path / "phrases.txt").write_text("go on\n")
    recognizer = Recognizer.load(imported, grammar=tmp_path / "phrases.txt", reject_cost=100)
    assert recognizer.transcribe(noise(4000)).text.lower() == "go on"


def test_a_language_brings_its_adapters_head_and_tokens(cli, tmp_path):
    hub = tmp_path / "hub"
    model, features, _ = ctc_model(hub, **KINDS["mms"][1])
    own = {k: v + 0.3 for k, v in model.state_dict().items() if "adapter_layer" in k}
    own |= {"lm_head.weight": torch.randn(4, 16), "lm_head.bias": torch.randn(4)}
    save_file(own, hub / "adapter.ell.safetensors", {"format": "pt"})
    tables = {"eng": json.loads((hub / "vocab.json").read_text())}
    tables["ell"] = {"[PAD]": 0, "|": 1, "α": 2, "β": 3}
    (hub / "vocab.json").write_text(json.dumps(tables))
    assert "--language" in cli("import", hub, "--out", tmp_path / "exp", status=2).stderr
    cli("import", hub, "--out", tmp_path / "exp", "--language", "ell")
    model.lm_head = torch.nn.Linear(16, 4)
    model.load_state_dict(own, strict=False)
    (found,) = ours(tmp_path / "exp", noise(5000))
    torch.testing.assert_close(found, theirs(model, features, noise(5000)), atol=2e-4, rtol=0)
    assert Experiment.load(tmp_path / "exp").lang.tokens == ["<blk>", "|", "α", "β"]


def test_shards_half_precision_and_old_names_are_read(cli, hub_model, imported, tmp_path):
    hub = shutil.copytree(hub_model[0], tmp_path / "hub")
    weights = {
        name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): value.half()
        for name, value in load_file(hub / "model.safetensors").items()
    }
    (hub / "model.safetensors").unlink()
    places = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(sorted(weights))}
    for shard in set(places.values()):
        save_file({k: v for k, v in weights.items() if places[k] == shard}, hub / shard)
    (hub / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    cli("import", hub, "--out", tmp_path / "exp")
    found, expected = (ours(exp, noise(5000))[0] for exp in (tmp_path / "exp", imported))
    torch.testing.assert_close(found, expected, atol=0.1, rtol=0)


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def test_no_code_of_the_repository_is_run_or_stored(cli, hub_model, tmp_path):
    hub = shutil.copytree(hub_model[0], tmp_path / "hub")
    (hub / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForCTC"], "own.Own")
    edit_config(hub, auto_map=code, _attn_implementation_internal="own/kernel")
    cli("import", hub, "--out", tmp_path / "exp")
    assert not (tmp_path / "ran").exists()
    assert "own" not in (tmp_path / "exp/model.json").read_text()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda hub: (hub / "model.safetensors").unlink(), "or pytorch_model.bin"),
        (lambda hub: (hub / "model.safetensors").write_bytes(b"version https://"), "is damaged"),
        (lambda hub: (hub / "vocab.json").unlink(), "has no vocab.json"),
        (lambda hub: (hub / "config.json").unlink(), "no model of transformers"),
        (lambda hub: (hub / "config.json").write_text("{"), "cannot be read"),
        (lambda hub: edit_config(hub, model_type="bert"), "of the type 'bert'"),
        (lambda hub: edit_config(hub, num_hidden_layers=4), "layers.3"),
        (lambda hub: edit_config(hub, architectures=["Wav2Vec2Model"]), "no CTC head"),
        (whisper, "recipe custom --pretrained"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_what_cannot_be_imported_is_named(cli, hub_model, tmp_path, spoil, message):
    spoil(shutil.copytree(hub_model[0], tmp_path / "hub"))
    assert message in cli("import", tmp_path / "hub", "--out", tmp_path / "exp", status=2).stderr
    assert not (tmp_path / "exp").exists()


def test_no_network_and_no_extra_are_named(cli, hub_model, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    failed = cli("import", "facebook/wav2vec2-base-960h", "--out", tmp_path / "exp", status=2)
    assert "check the name and the network" in failed.stderr
    monkeypatch.setitem(sys.modules, "transformers", None)
    failed = cli("import", hub_model[0], "--out", tmp_path / "exp", status=2)
    assert "snowfall-like[pretrained]" in failed.stderr


def test_a_folder_with_other_files_is_not_replaced(cli, hub_model):
    assert "did not write" in cli("import", hub_model[0], "--out", hub_model[0], status=2).stderr


def test_a_stored_import_still_gives_its_scores():
    pytest.importorskip("transformers")
    stored = Path(__file__).parents[1] / "compatibility/v2"
    expected = load_file(stored / "imported.safetensors")
    (found,) = ours(stored / "imported", expected["samples"].numpy())
    torch.testing.assert_close(found, expected["log_probs"], atol=2e-4, rtol=0)
    assert not Experiment.load(stored / "imported").lang.has_lm


@pytest.mark.parametrize("kind", ["wav2vec2", "parakeet_ctc"])
def test_the_models_own_arpa_file_is_its_lm(cli, tmp_path, kind):
    ctc_model(hub := tmp_path / "hub", kind)
    (hub / "language_model").mkdir()
    (hub / "language_model" / "5gram.bin").write_bytes(b"mmap lm")
    assert "no ARPA file" in cli("import", hub, "--out", tmp_path / "exp").stderr
    write_arpa(train_ngram([["THE", "CAT"]], 2), hub / "language_model" / "2gram.arpa")
    cli("import", hub, "--out", tmp_path / "exp")
    for source in hub, tmp_path / "exp":
        decoder = Recognizer.load(source).decoder
        assert decoder.config.method == "best-path" and decoder.lang.is_open
        assert {"THE", "CAT"} < set(decoder.lang.words)
