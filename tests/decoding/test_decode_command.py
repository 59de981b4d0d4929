"""`decode` on made-up scores whose right answers are known, and on the demo's model."""

import io
import json
import shutil

import kaldifst
import numpy as np
import pytest

from snowfall_like import Lang
from snowfall_like.decoding.decode_config import DecodeConfig, overridden, take
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.scoring.transcripts import read_transcripts

TOKENS = [*"ACDEHIMNORSTU", "<pad>", "|", "<s>"]  # the blank is neither first nor last
SAID = {"one": "THE CAT SAT ON THE MAT", "two": "THE CAT IS HERE", "silent": ""}


def spoken(text):
    """Logits for `text`, with a blank after each letter. `?` is M, or a little less likely S."""
    rows = []
    for letter in text.replace(" ", "|"):
        for scores in (
            {"M": 12.0, "S": 11.0} if letter == "?" else {letter: 12.0},
            {"<pad>": 12.0},
        ):
            rows.append([scores.get(token, 0.0) for token in TOKENS])
    return np.array(rows, np.float32).reshape(-1, len(TOKENS))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decode")
    (folder / "tokens.txt").write_text("".join(f"{t} {i}\n" for i, t in enumerate(TOKENS)))
    words = set(" ".join(SAID.values()).split())
    small = train_ngram([[word] for word in sorted(words)], 1)
    Lang.build(TOKENS, small).save(folder / "lang")
    write_arpa(train_ngram([text.split() for text in SAID.values()] * 3, 3), folder / "big.arpa")
    (folder / "scores").mkdir()
    for name, text in SAID.items():
        np.save(folder / "scores" / name, spoken(text.replace("SAT", "?AT")))
    (folder / "ref").write_text("".join(f"{name} {text}\n" for name, text in SAID.items()))
    return folder


@pytest.fixture
def decode(shared, tmp_path, monkeypatch, cli):
    shutil.copytree(shared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    fixed = ["--log-probs", "scores", "--tokens", "tokens.txt", "--lang", "lang", "--out", "out"]
    return lambda options="", **keywords: cli("decode", *fixed, *options.split(), **keywords)


def summary(folder):
    with open(f"{folder}/wer.json") as file:
        return json.load(file)


@pytest.mark.parametrize("search", ["fused", "k2"])
def test_every_method_in_one_call(decode, search, request):
    if search == "k2":
        request.getfixturevalue("k2")
    errors = {"best-path": 1, "lexicon-free": 1, "oracle": 0}
    errors |= {"nbest-rescore": 0, "lattice-rescore": 0, "consensus": 0}
    result = decode(
        f"--ref ref --search {search} --rescore-lm big.arpa --method {','.join(errors)}"
    )
    assert {method: summary(f"out/{method}")["errors"] for method in errors} == errors
    assert result.stdout.startswith("%WER 10.00 [ 1 / 10, 0 ins, 0 del, 1 sub ] best-path")
    assert len(result.stdout.splitlines()) == len(errors)
    assert summary("out") == summary("out/best-path")
    assert summary("out")["settings"]["search"] == search
    stages = [summary(f"out/{method}")["stage_seconds"] for method in ("oracle", "consensus")]
    assert stages[0]["lattices"] == stages[1]["lattices"]


def test_characters_are_scored_on_request_and_the_scores_are_stamped(decode):
    assert decode("--ref ref --unit char").stdout.startswith("%CER 3.45 [ 1 / 29,")
    stamp = summary("out")["model"]
    decode("--ref ref --lm-scale 2")
    assert summary("out")["model"] == stamp
    np.save("scores/two", spoken("THE CAT"))
    decode("--ref ref")
    assert summary("out")["model"] != stamp


def test_references_are_optional(decode, tmp_path):
    decode("--ref ref")
    assert decode("--rescore-lm big.arpa").stdout == ""
    assert read_transcripts("out/hyp.txt") == {name: text.split() for name, text in SAID.items()}
    assert not (tmp_path / "out" / "wer.json").exists()


def test_a_sweep_equals_separate_decodes(decode):
    decode("--ref ref --rescore-lm big.arpa --lm-scale 0.01,1 --word-penalty 0,0.5")
    swept = summary("out")
    assert (swept["settings"]["lm_scale"], swept["errors"]) == (1.0, 0)
    assert [point["errors"] for point in swept["sweep"]] == [1, 1, 0, 0]
    decode("--ref ref --rescore-lm big.arpa --lm-scale 0.01")
    assert summary("out")["errors"] == 1


def test_a_best_path_sweep_equals_separate_searches(decode):
    np.save("scores/two", spoken("THE CAT IS HERE").clip(max=6.0))
    decode("--ref ref --word-penalty 0,20 output_beam=200 search_beam=200")
    swept = summary("out")
    for point in swept["sweep"]:
        decode(f"--ref ref --word-penalty {point['word_penalty']} search_beam=200")
        assert summary("out")["errors"] == point["errors"]
    assert swept["sweep"][0]["errors"] < swept["sweep"][1]["errors"]


def test_saved_lattices_compile_and_hold_the_best_path(decode, tmp_path):
    decode("--save-lattices")
    decode("--save-lattices")
    folder = tmp_path / "out" / "lattices"
    names = [line.split()[0] for line in (folder / "words.txt").read_text().splitlines()]
    for name, words in read_transcripts("out/hyp.txt").items():
        best = kaldifst.shortest_path(kaldifst.compile((folder / f"{name}.fst.txt").read_text()))
        assert [names[i] for i in kaldifst.get_linear_symbol_sequence(best)[2]] == words
    (folder / "lattices.json").unlink()
    assert "would delete" in decode("--save-lattices", status=2).stderr
    assert (folder / "words.txt").exists()


@pytest.mark.parametrize("options", ["", "--rescore-lm big.arpa"])
def test_new_words_and_boosts(decode, tmp_path, options):
    np.save("scores/new", spoken("THE RADISH IS HERE"))
    decode(options)
    assert "RADDISH" not in read_transcripts("out/hyp.txt")["new"]
    (tmp_path / "words").write_text("Raddish r a d i s h\n")
    (tmp_path / "boost").write_text("CAT SAT\n")
    decode(f"--words words --boost boost {options}")
    found = {name: " ".join(words) for name, words in read_transcripts("out/hyp.txt").items()}
    assert found == {**SAID, "new": "THE RADDISH IS HERE"}


def test_scores_in_other_forms(decode):
    logits = spoken("THE CAT")
    np.save("scores/batched", logits[None].astype(np.float16))
    np.save("scores/probabilities", np.exp(logits) / np.exp(logits).sum(1, keepdims=True))
    np.save("scores/masked", np.where(logits > 0, 0.0, -np.inf).astype(">f8"))
    decode()
    found = read_transcripts("out/hyp.txt")
    assert found["batched"] == found["probabilities"] == found["masked"] == ["THE", "CAT"]


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content, cause",
    [
        (npy(np.array([{"a": 1}])), "not a plain .npy"),
        (npy(spoken("THE"))[:-9], "not a plain .npy"),
        (b"", "not a plain .npy"),
        (npy(spoken("THE").T), "(frames, 16)"),
        (npy(spoken("THE") * np.nan), "NaN"),
    ],
    ids=["pickled", "cut", "empty", "transposed", "nan"],
)
def test_a_bad_file_is_named_and_the_others_are_decoded(decode, tmp_path, content, cause):
    (tmp_path / "scores" / "two.npy").write_bytes(content)
    result = decode("--ref ref", status=1)
    assert "two.npy" in result.stderr and cause in result.stderr
    assert summary("out")["del"] == 4
    for name in ("one", "silent"):
        (tmp_path / "scores" / f"{name}.npy").unlink()
    assert cause in decode(status=2).stderr


@pytest.mark.parametrize(
    "options, message",
    [
        ("--method consenus", "did you mean 'consensus'"),
        ("--method lattice-rescore", "--rescore-lm"),
        ("--method neural-rescore", "--neural-lm"),
        ("--method oracle", "--ref"),
        ("--sweep", "--ref"),
        ("--save-best", "give EXP"),
        ("--rescore-lm nowhere.arpa", "nowhere.arpa: no such file"),
        ("--lm-scale 1,-1", "lm_scale must be"),
        ("--lm-scale one", "not a number"),
        ("serch_beam=3", "did you mean 'search_beam'"),
        ("window_seconds=9", "applies to audio"),
        ("nbest=0", "nbest must be at least 1"),
        ("--ref tokens.txt", "no transcript for 3"),
        ("--log-probs lang", "no .npy files"),
    ],
)
def test_bad_options_are_explained(decode, tmp_path, options, message):
    assert message in decode(options, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_another_models_tokens_are_refused(decode, tmp_path):
    (tmp_path / "tokens.txt").write_text("\n".join(TOKENS).replace("T", "X"))
    assert "tokens.txt: lacks 1 of the graph's tokens, such as T" in decode(status=2).stderr


@pytest.mark.parametrize("options", ["--search k2", "--method consensus"])
def test_a_narrowed_beam_is_reported(decode, options, request):
    if "k2" in options:
        request.getfixturevalue("k2")
    assert "narrowed" not in decode(options).stderr
    assert "max_active=2 narrowed" in decode(f"{options} min_active=1 max_active=2").stderr


def test_stored_weights_apply_by_method_and_yield_to_flags():
    stored = {"lm_scale": 0.7, "methods": {"consensus": {"lm_scale": 0.5, "word_penalty": 2.0}}}
    config = take(DecodeConfig, overridden(stored, {"search": None}))
    assert config.search_weights == config.trial("lattice-rescore").weights == (0.7, 0.0)
    assert config.trial("consensus").weights == (0.5, 2.0)
    config = take(DecodeConfig, overridden(stored, {"lm_scale": 3}))
    assert config.trial("consensus").weights == (3.0, 2.0)


def test_a_model_is_tuned_on_some_speakers_and_keeps_the_values(demo_run, tmp_path, cli):
    exp, data, out = tmp_path / "exp", demo_run / "data" / "test", tmp_path / "out"
    shutil.copytree(demo_run / "exp", exp, ignore=shutil.ignore_patterns("checkpoints"))
    everyone = read_transcripts(demo_run / "decode" / "utt2spk")
    (speaker,) = min(everyone.values())
    (tmp_path / "speakers").write_text(f"{speaker}\nnobody\n")
    command = ["decode", exp, data, "--out", out, "--speakers", tmp_path / "speakers"]
    command += ["--method", "best-path,consensus,lexicon-free"]
    tuned = cli(*command, "--lm-scale", "0.9,40", "--word-penalty", "0.25", "--save-best")
    assert "nobody" in tuned.stderr
    assert set(read_transcripts(out / "hyp.txt")) == {
        k for k, v in everyone.items() if v == [speaker]
    }
    assert cli(*command).stdout == tuned.stdout
    assert tuned.stdout.count("lm_scale=0.9 word_penalty=0.25") == 3
    assert summary(out)["wer"] < 30 and summary(out)["audio_seconds"] > 1
    assert summary(out / "lexicon-free")["unit"] == "token"
    (tmp_path / "speakers").write_text("nobody\n")
    assert "lists no speaker" in cli(*command, status=2).stderr


@pytest.fixture(scope="module")
def distilgpt2():
    transformers, name = pytest.importorskip("transformers"), "distilbert/distilgpt2"
    from snowfall_like.decoding.lattices.neural_lm import NeuralLm

    # Only the download may skip: a fault of our own loader must fail.
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"cannot download {name}")
    return NeuralLm(name, batch_tokens=16)


def test_neural_scores_equal_the_models_own_loss(distilgpt2):
    import torch

    sentences = ["the cat sat on the mat", "", "hello", "the mat"]
    found = distilgpt2.scores([text.upper().split() for text in sentences])
    for text, score in zip(sentences, found, strict=True):
        ids = torch.tensor(
            [distilgpt2._model.tokenizer.encode(f"<|endoftext|>{text}<|endoftext|>")]
        )
        loss = distilgpt2._model.network(ids, labels=ids).loss.item()
        assert score == pytest.approx(-loss * (ids.shape[1] - 1), abs=1e-2)
    assert distilgpt2.scores([["word"] * 40])[0] < distilgpt2.scores([["word"] * 14])[0]


def test_a_neural_lm_mends_what_the_unigram_cannot(distilgpt2, decode):
    options = "--ref ref --neural-lm distilbert/distilgpt2 neural_nbest=3"
    assert decode(options).stdout.startswith("%WER 0.00")
    assert decode(f"{options} neural_weight=0").stdout.startswith("%WER 10.00")
    assert "cannot load the language model" in decode("--neural-lm ./lang", status=2).stderr


def test_our_own_neural_lm_mends_it_too(cli, decode, tmp_path):
    (tmp_path / "text").write_text("".join(f"{text}\n" for text in SAID.values()) * 200)
    settings = "model={width: 16, layers: 1}", "batch_tokens=100", "optimizer.lr=0.03"
    cli("lm", "train-neural", "text", "--out", "neural", *settings)
    assert decode("--ref ref --neural-lm neural").stdout.startswith("%WER 0.00")
    assert decode("--ref ref --neural-lm neural neural_weight=0").stdout.startswith("%WER 10.00")
