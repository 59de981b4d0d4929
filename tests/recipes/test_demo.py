"""The demo, and the other models on its corpus."""

import json
import shutil

import jiwer
import pytest

from snowfall_like import Recognizer
from snowfall_like.recipes.demo import CONFIG
from tests.training.toy import metrics


def word_error_rate(corpus, decoded):
    """In per cent, by jiwer, against the corpus's own transcripts."""
    said = {path.stem: path.read_text().strip() for path in corpus.glob("*/*.txt")}
    lines = (decoded / "hyp.txt").read_text().splitlines()
    heard = dict(line.partition(" ")[::2] for line in lines)
    return 100 * jiwer.wer(list(said.values()), [heard[name] for name in said])


def test_the_demo_recognises_new_voices_after_mmi_and_mbr(demo_run):
    wer = word_error_rate(demo_run / "corpus/test", demo_run / "decode")
    assert wer < 10
    assert json.loads((demo_run / "decode/wer.json").read_text())["wer"] == pytest.approx(wer)
    last = metrics(demo_run / "exp", "train")[-1]
    assert last["mmi"] > 0 and last["mbr"] > 0 and last["dropped"] == 0


def test_a_copy_of_the_model_gives_the_scored_words(demo_run, python, tmp_path):
    out = shutil.copytree(demo_run, tmp_path / "out")
    neural = "{model: {width: 16, layers: 1, pieces: 60}, training: {steps: 2}}"
    # So heavy a weight on so poor an LM changes the words.
    options = "recipe.decode={lm_scales: [8], options: {neural_weight: 1, search_beam: 60}}"
    settings = "recipe.rescore_lm.order=3", f"recipe.neural_lm={neural}", options
    settings += ("recipe.decode.word_penalties=[0]",)
    python("snowfall_like demo", "--out", out, "--stage", 2, "--stop-stage", 2, *settings)
    run = python("snowfall_like demo", "--out", out, "--stage", 4, *settings)
    assert f"decode {out}/exp {out}/data/test --out {out}/decode\n" in run.err
    scored = (out / "decode/hyp.txt").read_text()
    assert scored != (demo_run / "decode/hyp.txt").read_text()
    copy = shutil.copytree(out / "exp", tmp_path / "copy")
    out.rename(tmp_path / "gone")

    again = python("snowfall_like decode", copy, demo_run / "data/test", "--out", tmp_path / "d")
    assert run.out.startswith(again.out.strip()) and (tmp_path / "d/hyp.txt").read_text() == scored
    recognizer = Recognizer.load(copy)
    config = recognizer.decoder.config
    assert (config.method, config.search_beam) == ("neural-rescore", 60)
    changed = set(scored.splitlines()) - set((demo_run / "decode/hyp.txt").read_text().splitlines())
    for name, _, words in (line.partition(" ") for line in sorted(changed)[:5]):
        (audio,) = demo_run.glob(f"corpus/test/*/{name}.wav")
        assert recognizer.transcribe(audio).text == words
    assert python("snowfall_like transcribe", copy, audio).out.strip().endswith(words)

    python("snowfall_like demo", "--out", tmp_path / "gone", "--stage", 4)  # without the LMs
    assert (tmp_path / "gone/decode/hyp.txt").read_text() == (
        demo_run / "decode/hyp.txt"
    ).read_text()


@pytest.mark.parametrize("name", ["transformer", "conformer"])  # the demo itself is the TDNN
def test_the_attention_models_learn_the_demo_corpus(demo_run, cli, tmp_path, name):
    data, exp = demo_run / "data", tmp_path / "exp"
    cli(
        *("train", "--config", CONFIG, "--lang", demo_run / "lang", "--out", exp),
        *("--train", data / "train", "--valid", data / "valid", f"model.name={name}"),
        "model.options={width: 48, layers: 1, subsampling: 4, front_channels: 0, dropout: 0}",
        "data={batch_seconds: 15, buckets: 4, frequency_masks: 0, time_masks_per_second: 0}",
        *("training={steps: 120, log_steps: 10}", "optimizer.lr=0.01"),
        "objective={ctc_warmup: 0.05, mbr_start: 0.8}",
    )
    assert metrics(exp, "train")[-1]["mbr"] > 0
    cli("decode", exp, data / "valid", "--out", tmp_path / "decode")
    assert word_error_rate(demo_run / "corpus/valid", tmp_path / "decode") < 25
