"""`transcribe`, `align` and the Recognizer, with the demo's model on its generated speech."""

import json

import numpy as np
import pytest
import soundfile
import soxr
import torch

from snowfall_like import Decoder, InputError, Recognizer
from snowfall_like.base.config import read_settings
from snowfall_like.data.audio import load_audio
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.models.registry import ModelConfig, build_model
from snowfall_like.recipes.demo_speech.language import LEXICON
from snowfall_like.recipes.demo_speech.synthesiser import Voice, speak
from snowfall_like.recognition.levels import level_jumps
from snowfall_like.recognition.model_folder import Experiment, write_experiment
from snowfall_like.scoring.transcripts import read_transcripts
from snowfall_like.scoring.wer import score_utterance


@pytest.fixture(scope="module")
def exp(demo_run):
    return demo_run / "exp"


@pytest.fixture(scope="module")
def recognizer(exp):
    return Recognizer.load(exp)


@pytest.fixture(scope="module")
def files(demo_run):
    return sorted((demo_run / "corpus" / "test").rglob("*.wav"))


def truth(path):
    return path.with_suffix(".txt").read_text().split()


def say(words, seed):
    rng = np.random.default_rng(seed)
    phones = [LEXICON[word][0] if word in LEXICON else word.split() for word in words]
    return speak(phones, Voice.draw(rng), 25.0, rng)[0]


def test_the_command_prints_the_words_that_decode_finds(cli, demo_run, exp, files):
    lines = (demo_run / "decode" / "hyp.txt").read_text().splitlines()
    decoded = {name: words for name, *words in map(str.split, lines)}
    printed = cli("transcribe", exp, *files[:10]).stdout.splitlines()
    assert [line.split() for line in printed] == [decoded[path.stem] for path in files[:10]]


@pytest.mark.parametrize("settings", [[], ["method=consensus"], ["rescore_lm={lm}"]])
def test_decode_transcribe_and_decoder_give_the_same_words(cli, exp, files, tmp_path, settings):
    # Noise makes the words doubtful, and pauses, digital silence and length tempt each to cut.
    rng, corpus = np.random.default_rng(0), tmp_path / "corpus"
    parts = [x + rng.normal(0, 0.7 * x.std(), len(x)) for x in map(load_audio, files[:24])]
    corpus.mkdir()
    for name, chosen in {"long": parts, "paused": parts[:4], "short": parts[5:6]}.items():
        samples = np.concatenate([np.pad(x, (0, 16000 * (i % 2))) for i, x in enumerate(chosen)])
        soundfile.write(corpus / f"{name}.wav", samples.clip(-1, 1), 16000)
        (corpus / f"{name}.txt").write_text("THE")
    backwards = [truth(path)[::-1] for path in files]  # an LM that disagrees with the first pass's
    write_arpa(train_ngram(backwards, 2), tmp_path / "lm.arpa")
    settings = [setting.format(lm=tmp_path / "lm.arpa") for setting in settings]
    cli("prepare", corpus, "--out", tmp_path / "data", "--jobs", 1)
    cli("decode", exp, tmp_path / "data", "--out", tmp_path / "out", *settings)
    decoded, audio = read_transcripts(tmp_path / "out" / "hyp.txt"), sorted(corpus.glob("*.wav"))
    expected = [" ".join(decoded[path.stem]) for path in audio]
    printed = cli("transcribe", exp, *audio, *(f"--set={setting}" for setting in settings)).stdout
    assert printed.splitlines() == expected and len(decoded["long"]) > 50
    if settings and "rescore_lm" in settings[0]:
        assert printed != cli("transcribe", exp, *audio).stdout

    trained = Experiment.load(exp)
    features = torch.from_numpy(trained.model.front_end(load_audio(audio[2]))).half().float()
    decoder = Decoder(trained.lang, **trained.decoding | read_settings(None, settings))
    (transcript,) = decoder.decode(*trained.model(features[None], torch.tensor([len(features)])))
    assert transcript.text == expected[2]


def test_every_format_has_the_spoken_words_at_their_true_times(cli, demo_run, exp, files):
    true = json.loads((demo_run / "corpus" / "word_times.json").read_text())["utterances"]
    true, text = true[files[0].stem], " ".join(truth(files[0]))

    def printed(form):
        return cli("transcribe", exp, files[0], "--format", form).stdout

    record, rows = json.loads(printed("json")), [row.split() for row in printed("ctm").splitlines()]
    assert record["text"] == text
    assert record["duration"] == pytest.approx(soundfile.info(files[0]).duration, abs=1e-3)
    for word, row, spoken in zip(record["words"], rows, true, strict=True):
        assert word["start"] == pytest.approx(spoken["start"], abs=0.12)
        assert word["end"] == pytest.approx(spoken["end"], abs=0.2)
        assert row[4] == word["word"] and 0.5 < word["confidence"] <= 1
        in_json = [word["start"], word["end"] - word["start"], word["confidence"]]
        assert [float(row[i]) for i in (2, 3, 5)] == pytest.approx(in_json, abs=1e-3)
    subtitles = printed("srt").splitlines()
    assert " ".join(subtitles[2::4]) == text
    assert printed("vtt").splitlines()[3::3] == subtitles[2::4]
    assert subtitles[1].startswith(f"00:00:{record['words'][0]['start']:06.3f}".replace(".", ","))


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a b.wav", 22050, 1, "PCM_24"),
        ("речь.flac", 44100, 2, "PCM_16"),
        ("float.wav", 48000, 2, "FLOAT"),
        ("inverted.wav", 16000, 2, "PCM_16"),
        ("x.ogg", 48000, 1, "VORBIS"),
        ("x.mp3", 44100, 2, "MPEG_LAYER_III"),
        ("phone.wav", 8000, 1, "PCM_16"),
    ],
)
def test_other_encodings_are_recognised_like_the_original(
    recognizer, files, tmp_path, name, rate, channels, subtype
):
    errors = words = 0
    for path in files[:6]:
        samples = soxr.resample(load_audio(path), 16000, rate)
        signs = [1, -1] if name == "inverted.wav" else [1] * channels
        soundfile.write(tmp_path / name, samples[:, None] * signs, rate, subtype)
        original, copy = (recognizer.transcribe(f).text.split() for f in (path, tmp_path / name))
        errors, words = errors + score_utterance(original, copy).errors, words + len(original)
    # Lossy coding and a halved bandwidth do change the sound.
    assert errors <= (0.1 if "PCM" not in subtype or rate == 8000 else 0) * words


def test_arrays_of_any_usual_layout_equal_the_file(recognizer, files):
    samples, expected = load_audio(files[1]), recognizer.transcribe(files[1]).text
    stereo = np.stack([samples, samples])
    for array in (samples, (samples * 32767).astype(np.int16), stereo.T, torch.tensor(stereo)):
        assert recognizer.transcribe(array).text == expected
    assert recognizer.transcribe(np.stack([samples, -samples])).text == expected
    assert recognizer.transcribe(soxr.resample(samples, 16000, 48000), 48000).text == expected
    for wrong in (np.full(9, np.nan), np.zeros((200, 80)), np.zeros((2, 2, 2)), b"RIFF"):
        with pytest.raises(InputError):
            recognizer.transcribe(wrong)
    with pytest.raises(InputError, match="64-bit"):
        recognizer.transcribe((samples * 32767).astype(int))
    assert recognizer.transcribe(torch.tensor(samples).bfloat16()).text == expected


@pytest.mark.parametrize("samples", [[], [0.1] * 3, [0.0] * 3000, [0.0] * 500_000])
def test_silence_and_next_to_nothing_give_an_empty_line(cli, exp, tmp_path, samples):
    soundfile.write(tmp_path / "x.wav", np.array(samples), 16000)
    result = cli("transcribe", exp, tmp_path / "x.wav")
    assert (result.stdout, result.stderr) == ("\n", "")


def test_digital_silence_around_speech_only_shifts_it(recognizer, files):
    alone = recognizer.transcribe(files[2])
    padded = recognizer.transcribe(np.pad(load_audio(files[2]), 80_000))
    assert padded.text == alone.text
    assert padded.words[1].start == pytest.approx(alone.words[1].start + 5, abs=0.05)


def test_a_bad_file_among_many_is_named_and_skipped(cli, exp, files, tmp_path):
    (tmp_path / "corrupt.wav").write_bytes(b"RIFF and no more")
    bad = tmp_path / "corrupt.wav", tmp_path / "missing.wav"
    result = cli("transcribe", exp, bad[0], files[0], bad[1], status=1)
    assert len(result.stdout.splitlines()) == 1
    assert "corrupt.wav" in result.stderr and "missing.wav" in result.stderr
    assert cli("transcribe", exp, *bad, status=2).stdout == ""


def test_files_of_one_name_stay_apart(cli, exp, files, tmp_path):
    paths = [tmp_path / folder / "1.wav" for folder in "ab"]
    for path, source in zip(paths, files, strict=False):
        path.parent.mkdir()
        path.write_bytes(source.read_bytes())
    rows = cli("transcribe", exp, *paths, "--format=ctm").stdout.splitlines()
    assert {row.split()[0] for row in rows} == {"a-1", "b-1"}
    assert "--out" in cli("transcribe", exp, *paths, "--format=vtt", status=2).stderr
    cli("transcribe", exp, *paths, "--format=vtt", "--out", tmp_path / "out")
    alone = cli("transcribe", exp, paths[1], "--format=vtt").stdout
    assert (tmp_path / "out" / "b-1.vtt").read_text() == alone
    assert (tmp_path / "out" / "a-1.vtt").read_text() != alone


def test_a_wrong_setting_is_named(cli, exp, files):
    result = cli("transcribe", exp, files[0], "--set", "lm_scales=1", status=2)
    assert "did you mean 'lm_scale'" in result.stderr


def test_a_long_file_is_recognised_like_its_parts(recognizer, files, tmp_path):
    # One voice at one level and noise, as in a chapter. The corpus draws them for each utterance.
    sentences = [truth(path) for path in files[:24]]
    parts = [samples * (0.03 / samples.std()) for samples in (say(s, 0) for s in sentences)]
    soundfile.write(tmp_path / "long.wav", np.concatenate(parts), 16000)
    whole = recognizer.transcribe(tmp_path / "long.wav")
    spoken = [word for sentence in sentences for word in sentence]
    apart = [word for part in parts for word in recognizer.transcribe(part).text.split()]
    assert whole.duration > 50
    errors = [score_utterance(spoken, words).errors for words in (whole.text.split(), apart)]
    assert errors[0] <= errors[1] + 0.02 * len(spoken) < 0.1 * len(spoken)


@pytest.mark.parametrize("clips", [6, 36])
def test_joined_clips_of_very_different_levels_are_recognised_as_alone(
    exp, recognizer, files, clips
):
    gains = 10 ** (np.resize([0, -30, -15, -40, 0, -20], clips) / 20)
    parts = [
        x * (0.05 * gain / x.std()) for x, gain in zip(map(load_audio, files), gains, strict=False)
    ]
    spoken = [word for path in files[:clips] for word in truth(path)]

    def wer(recognizer, *audio):
        found = " ".join(recognizer.transcribe(each, confidence=False).text for each in audio)
        return 100 * score_utterance(spoken, found.split()).errors / len(spoken)

    limit, joined = wer(recognizer, *parts) + 1, np.concatenate(parts)
    assert wer(recognizer, joined) <= limit < wer(Recognizer.load(exp, level_jump_db=0), joined)


def test_a_long_pause_or_a_breath_is_no_jump_in_level():
    speech = np.tile([0.0, -8, -25, -30, -12, -4, -20, -28, -35, -15], 12)
    pause = np.random.default_rng(0).normal(-50, 1.5, 150)
    breath = np.concatenate([pause[:20], [-30], pause[:20]])

    def cuts(*parts):
        return level_jumps(10 ** (np.concatenate(parts) / 10), 0.04, 10)

    assert cuts(breath, speech, pause, speech - 6, breath) == []
    (cut,) = cuts(speech, pause, pause[:10] - 30, speech - 30)
    assert 270 <= cut <= 280


def test_a_new_word_is_recognised_after_words(cli, exp, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "words.txt").write_text("SNAKE S N EY K\n")
    paths = [tmp_path / f"{seed}.wav" for seed in range(4)]
    for seed, path in enumerate(paths):
        soundfile.write(path, say(["MY", "GIRL", "FINDS", "THE", "S N EY K"], seed), 16000)
    assert "SNAKE" not in cli("transcribe", exp, *paths).stdout
    result = cli("transcribe", exp, *paths, "--words", tmp_path / "words.txt")
    assert result.stdout.count("SNAKE") >= 3


def test_a_boosted_phrase_wins_over_its_twin(exp, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    samples = say(["MY", "GIRL", "FINDS", "THE", "COAT"], 0)
    texts = [Recognizer.load(exp).transcribe(samples).text]
    # How sure the demo's model is depends on the machine that trained it.
    for bonus in (3, 5, 8, 12, 18, 27):
        (tmp_path / "boost.txt").write_text(f"FINDS THE GOAT :{bonus}\n")
        recognizer = Recognizer.load(exp, boost=tmp_path / "boost.txt", search_beam=100)
        texts.append(recognizer.transcribe(samples, confidence=False).text)
    assert list(dict.fromkeys(texts))[:2] == ["MY GIRL FINDS THE COAT", "MY GIRL FINDS THE GOAT"]


@pytest.mark.parametrize("source", ["corpus", "data"])
def test_aligned_words_start_within_100_ms_of_the_truth(cli, demo_run, exp, source):
    times = json.loads((demo_run / "corpus" / "word_times.json").read_text())["utterances"]
    lines = cli("align", exp, demo_run / source / "test", "--format", "json").stdout.splitlines()
    offsets = [
        found["start"] - true["start"]
        for record in map(json.loads, lines)
        for found, true in zip(record["words"], times[record["id"]], strict=True)
    ]
    assert len(offsets) > 100 and np.mean(np.abs(offsets) <= 0.1) >= 0.95


def test_text_may_be_a_file_or_written_as_people_write(cli, exp, files, tmp_path):
    from_file = cli("align", exp, files[0], files[0].with_suffix(".txt")).stdout
    assert cli("align", exp, files[0], " ".join(truth(files[0])).title() + ".").stdout == from_file
    assert "no such file" in cli("align", exp, files[0], "mistyped.txt", status=2).stderr
    cli("align", exp, files[0], " ".join(truth(files[0])), "--format=textgrid", "--out", tmp_path)
    assert f'"{truth(files[0])[0]}"' in (tmp_path / f"{files[0].stem}.TextGrid").read_text()


def test_another_recordings_transcript_is_named_and_not_forced(cli, exp, files, tmp_path):
    wrong = "YELLOW SPOON SLOWLY SHAKES HEAVY MOTH"
    result = cli("align", exp, files[0], wrong, status=2)
    assert files[0].name in result.stderr and "does not fit" in result.stderr
    for name, text in (("right", " ".join(truth(files[0]))), ("wrong", wrong)):
        (tmp_path / f"{name}.wav").write_bytes(files[0].read_bytes())
        (tmp_path / f"{name}.txt").write_text(text)
    result = cli("align", exp, tmp_path, status=1)
    assert "skipped wrong" in result.stderr
    assert {line.split()[0] for line in result.stdout.splitlines()} == {"right"}


def test_a_stream_ends_with_the_words_of_the_whole_file(cli, exp, files, tmp_path):
    trained = Experiment.load(exp)
    options = {"width": 16, "layers": 2, "causal": True, "right_context": 3}
    torch.manual_seed(0)
    model = build_model(ModelConfig("tdnn", options), len(trained.bigram))
    model.output.weight.data *= 20  # untrained, but sure enough of itself to say something
    write_experiment(tmp_path, model, ModelConfig("tdnn", options), trained.bigram, exp / "lang")
    pcm = soundfile.read(files[0], dtype="int16")[0].tobytes()
    *partials, final = cli("transcribe", tmp_path, "--stream", input=pcm).stdout.splitlines()
    assert len(partials) > 1 and all(line.startswith("partial: ") for line in partials)
    assert f"{final}\n" == "final: " + cli("transcribe", tmp_path, files[0]).stdout

    arguments = "transcribe", tmp_path, "--stream", "--format=json", "--set=segment_seconds=7"
    records = map(json.loads, cli(*arguments, input=pcm * 8 + b"\0").stdout.splitlines())
    finals = [record["words"] for record in records if record["final"]]
    times = [word[edge] for words in finals for word in words for edge in ("start", "end")]
    assert len(finals) > 2 and times == sorted(times)
    assert cli("transcribe", tmp_path, "--stream", input=b"").stdout == "final: \n"


def test_a_model_that_is_not_causal_refuses_to_stream(cli, exp):
    assert "causal=true" in cli("transcribe", exp, "--stream", input=b"", status=2).stderr


def test_a_network_that_puts_out_nan_is_an_error_and_not_silence(demo_run, files):
    recognizer = Recognizer.load(demo_run / "exp")
    next(recognizer.scorer.model.parameters()).data.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN"):
        recognizer.transcribe(files[0])
