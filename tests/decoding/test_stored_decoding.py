"""`decode --save-best`: the model's folder gives the words that were scored, wherever it goes."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from snowfall_like import InputError, Lang, Recognizer
from snowfall_like.data.audio import load_audio
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.recognition.model_folder import Experiment, write_experiment
from snowfall_like.recognition.stored_decoding import read_decoding, save_decoding
from snowfall_like.scoring.transcripts import read_transcripts


@pytest.fixture(scope="module")
def scored(cli, demo_run, tmp_path_factory):
    """A folder with noisy speech, a sweep's result, and a copy of the model that the sweep tuned.

    The LMs, the list of words and the model that was copied are gone.
    """
    folder, rng = tmp_path_factory.mktemp("scored"), np.random.default_rng(0)
    (corpus := folder / "corpus").mkdir()
    texts = []
    for path in sorted((demo_run / "corpus" / "test").rglob("*.wav"))[:12]:
        samples = load_audio(path)
        noisy = samples + rng.normal(0, 0.9 * samples.std(), len(samples))
        soundfile.write(corpus / path.name, noisy.clip(-1, 1), 16000)
        texts.append(path.with_suffix(".txt").read_text().strip())
        (corpus / f"{path.stem}.txt").write_text(texts[-1])
    cli("prepare", corpus, "--out", folder / "data", "--jobs", 1)
    exp = (gone := folder / "gone") / "exp"
    shutil.copytree(demo_run / "exp", exp, ignore=shutil.ignore_patterns("checkpoints"))
    write_arpa(train_ngram([text.split() for text in texts], 3), gone / "lm.arpa.gz")
    (gone / "text").write_text("\n".join(texts * 20))
    (gone / "words").write_text("SCHLÄNGEL S N EY K\n", "latin-1")
    settings = "model={width: 16, layers: 1}", "batch_tokens=200"
    cli("lm", "train-neural", gone / "text", "--out", gone / "neural", *settings)
    options = "--rescore-lm", gone / "lm.arpa.gz", "--neural-lm", gone / "neural"
    options += "--words", gone / "words", "--encoding=latin-1", "neural_nbest=4", "output_beam=9"
    options += "--method=neural-rescore,best-path", "--sweep", "--save-best"
    cli("decode", exp, folder / "data", "--out", folder / "tuning", *options)
    shutil.copytree(exp, folder / "exp")
    shutil.rmtree(gone)
    return folder


@pytest.fixture
def exp(scored, tmp_path):
    return shutil.copytree(scored / "exp", tmp_path / "exp")


def audio(scored):
    return sorted((scored / "corpus").glob("*.wav"))


def lines(folder):
    return [" ".join(words) for _, words in sorted(read_transcripts(folder / "hyp.txt").items())]


def test_every_way_in_gives_the_sweeps_words_with_no_flags(cli, scored, exp, tmp_path):
    expected = lines(scored / "tuning")
    assert expected != lines(scored / "tuning" / "best-path")
    cli("decode", exp, scored / "data", "--out", tmp_path / "out")
    assert lines(tmp_path / "out") == expected
    assert cli("transcribe", exp, *audio(scored)).stdout.splitlines() == expected
    recognizer = Recognizer.load(exp)
    assert [recognizer.transcribe(path).text for path in audio(scored)] == expected
    assert recognizer.decoder.config.neural_nbest == 4
    assert "SCHLÄNGEL" in recognizer.decoder.lang.words


def test_flags_override_and_lms_that_are_not_used_are_not_read(cli, scored, exp, tmp_path):
    stored, first = read_decoding(exp), audio(scored)[0]
    shutil.rmtree(stored["neural_lm"])
    with open(stored["rescore_lm"], "w") as file:
        file.write("damaged")
    cli("transcribe", exp, first, status=2)
    printed = cli("transcribe", exp, *audio(scored), "--method=best-path").stdout
    assert printed.splitlines() == lines(scored / "tuning" / "best-path")
    text = first.with_suffix(".txt")
    grammar = "--grammar", text, "--set=reject_cost=50", "--set=pause_seconds=0"
    assert cli("transcribe", exp, first, *grammar).stdout.strip() == text.read_text()
    assert cli("align", exp, first, text, "--max-mismatch=99").stdout
    Lang.build(Lang.load(exp / "lang").lexicon, ["THE CAT"]).save(tmp_path / "lang")
    printed = cli("transcribe", exp, first, "--lang", tmp_path / "lang").stdout
    assert {*printed.split()} <= {"THE", "CAT"}


def test_another_lang_is_stored_too_and_replaces_the_lms(cli, scored, exp, tmp_path):
    Lang.build(Lang.load(exp / "lang").lexicon, ["THE CAT", "MY GIRL"]).save(tmp_path / "lang")
    options = "--lang", tmp_path / "lang", "--lm-scale=0.3,0.5,2", "--save-best"
    cli("decode", exp, scored / "data", "--out", tmp_path / "out", *options)
    shutil.rmtree(tmp_path / "lang")
    assert cli("transcribe", exp, *audio(scored)).stdout.splitlines() == lines(tmp_path / "out")
    assert [path.name[:5] for path in (exp / "decoding-files").iterdir()] == ["lang-"]


def test_saving_again_keeps_the_stored_files_and_a_hub_name_stays_a_name(exp):
    stored = read_decoding(exp)
    save_decoding(exp, stored | {"neural_lm": "someone/model"})
    assert read_decoding(exp) == stored | {"neural_lm": "someone/model"}
    assert len(list((exp / "decoding-files").iterdir())) == 2


@pytest.mark.parametrize("key", ["rescore_lm", "neural_lm", "words", "lang"])
@pytest.mark.parametrize("name", ["../lm", "/lm", "decoding-files/../../lm", "decoding-files/link"])
def test_a_stored_path_cannot_lead_out_of_the_folder(tmp_path, key, name):
    (tmp_path / "exp" / "decoding-files").mkdir(parents=True)
    (tmp_path / "exp" / "decoding-files" / "link").symlink_to(tmp_path)
    (tmp_path / "exp" / "decoding.json").write_text(json.dumps({"format_version": 2, key: name}))
    with pytest.raises(InputError, match="leads out of the model's folder"):
        read_decoding(tmp_path / "exp")


def test_new_weights_set_the_settings_aside_and_the_same_ones_do_not(exp):
    loaded = Experiment.load(exp)
    parts = loaded.model, loaded.model_config, loaded.bigram, exp / "lang"
    write_experiment(exp, *parts)
    assert read_decoding(exp) == loaded.decoding
    next(loaded.model.parameters()).data += 1
    write_experiment(exp, *parts)
    assert read_decoding(exp) == {} and not (exp / "decoding-files").exists()
    assert len(list((exp / "decoding-previous" / "decoding-files").iterdir())) == 3
