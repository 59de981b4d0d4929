import shutil

import numpy as np
import pytest
import torch

from snowfall_like import Lang, Recognizer
from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import load_audio
from snowfall_like.data.front_end import Fbank
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.search import Search
from snowfall_like.lang.lang_dir import LangDir
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.models.interface import Model
from snowfall_like.models.registry import TRUST_VARIABLE, ModelConfig, build_model
from snowfall_like.recognition.export.onnx_model import write_onnx
from snowfall_like.recognition.export.sherpa import _closed, without_hidden_words
from snowfall_like.recognition.model_folder import Experiment, write_experiment

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "downsample_rate": 3,
    "max_input_length": 300,
}


@pytest.fixture(scope="module")
def exported(cli, demo_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    cli("export", demo_run / "exp", "--out", out)
    return out


@pytest.fixture(scope="module")
def speech(demo_run):
    return [load_audio(path) for path in sorted((demo_run / "corpus/test").rglob("*.wav"))[::3]]


def assert_same_output(model, path, utterances):
    features = torch.nn.utils.rnn.pad_sequence(utterances, batch_first=True, padding_value=-23)
    lengths = torch.tensor([len(each) for each in utterances])
    session = onnxruntime.InferenceSession(str(path))
    found, found_lengths = session.run(None, {"x": features.numpy(), "x_lens": lengths.numpy()})
    with torch.no_grad():
        expected, lengths = model(features, lengths)
    assert found_lengths.tolist() == lengths.tolist()
    for row, length in enumerate(lengths):
        assert np.abs(found[row, :length] - expected[row, :length].numpy()).max() < 1e-4


@pytest.mark.parametrize("batch", [1, 5])
def test_the_trained_model_agrees_with_torch_on_speech(exported, demo_run, speech, batch):
    utterances = [torch.from_numpy(Fbank()(samples)) for samples in speech[:batch]]
    assert_same_output(Experiment.load(demo_run / "exp").model, exported / "model.onnx", utterances)


@pytest.mark.parametrize(
    ("name", "causal", "extractor"),
    [
        *[(n, c, None) for n in ("tdnn", "transformer", "conformer") for c in (False, True)],
        ("tdnn", False, {"encoder": ENCODER, "load_pretrain": False, "weighted_sum": True}),
    ],
)
def test_every_model_exports_with_free_batch_and_length(tmp_path, name, causal, extractor):
    torch.manual_seed(0)
    config = ModelConfig(name, {"width": 16, "layers": 1, "causal": causal}, extractor)
    model = build_model(config, 9).eval()
    write_onnx(model, 9, tmp_path / "model.onnx")
    for lengths in ([9], [702, 31, 255, 256]):
        utterances = [torch.randn(length, 80) for length in lengths]
        assert_same_output(model, tmp_path / "model.onnx", utterances)


def test_a_model_whose_trace_freezes_a_length_is_refused(tmp_path):
    class Frozen(Model):
        subsampling = 1

        def forward(self, features, lengths):
            return (features / int(lengths[0]) * 200).log_softmax(-1), lengths + 0

    with pytest.raises(InputError, match="another input shape"):
        write_onnx(Frozen(), 80, tmp_path / "model.onnx")


def test_sherpa_onnx_finds_the_same_words(exported, demo_run, speech):
    sherpa = pytest.importorskip("sherpa_onnx").OfflineRecognizer.from_zipformer_ctc(
        f"{exported}/model.onnx", f"{exported}/tokens.txt", ctc_graph=f"{exported}/HLG.fst"
    )
    words = (exported / "words.txt").read_text("utf-8").split()[::2]

    def theirs(samples):
        stream = sherpa.create_stream()
        stream.accept_waveform(16000, samples)
        sherpa.decode_stream(stream)
        return [words[word] for word in stream.result.words]

    ours = Recognizer.load(demo_run / "exp")
    expected = [ours.transcribe(samples, confidence=False).text.split() for samples in speech]
    assert all(expected) and [theirs(samples) for samples in speech] == expected


class Clicks(torch.nn.Module):
    """Token 1 on each loud frame of 20 ms, and else the blank."""

    frame_seconds = 0.02

    def __init__(self, num_features, num_tokens):
        super().__init__()
        self.register_buffer("votes", torch.eye(num_tokens)[1] - torch.eye(num_tokens)[0])

    def forward(self, features, lengths):
        scores = (features[:, 1::2].mean(2, keepdim=True) + 5) * self.votes + 9 * self.votes.abs()
        return scores.log_softmax(2), torch.div(lengths, 2, rounding_mode="floor")


def test_sherpa_onnxs_times_are_right_at_another_frame_rate(cli, demo_run, tmp_path, monkeypatch):
    sherpa_onnx = pytest.importorskip("sherpa_onnx", minversion="2.0.4")
    config, lang = ModelConfig(f"{__name__}:Clicks"), LangDir(demo_run / "lang")
    monkeypatch.setenv(TRUST_VARIABLE, config.name)
    write_experiment(
        tmp_path / "exp", build_model(config, len(lang.tokens)), config, None, lang.folder
    )
    assert "timestamps by 0.5" in cli("export", tmp_path / "exp", "--out", tmp_path / "out").stderr

    samples = 1e-4 * np.random.default_rng(0).standard_normal(48_000)
    samples[32_000:33_600] *= 3000
    files = (str(tmp_path / "out" / name) for name in ("model.onnx", "tokens.txt"))
    recognizer = sherpa_onnx.OfflineRecognizer.from_zipformer_ctc(*files)
    stream = recognizer.create_stream()
    stream.accept_waveform(16_000, samples.astype(np.float32))
    recognizer.decode_stream(stream)
    assert stream.result.timestamps == pytest.approx([2.0], abs=0.03)


def test_a_wider_beam_scales_the_network_and_the_graph_alike(
    cli, exported, demo_run, speech, tmp_path
):
    kaldifst = pytest.importorskip("kaldifst")
    cli("export", demo_run / "exp", "--out", tmp_path, "--beam", "32")
    features = Fbank()(speech[0])[None]

    def scores(folder):
        session = onnxruntime.InferenceSession(str(folder / "model.onnx"))
        output, _ = session.run(None, {"x": features, "x_lens": np.array([features.shape[1]])})
        graph = kaldifst.StdVectorFst.read(str(folder / "HLG.fst"))
        arcs = (arc for s in range(graph.num_states) for arc in kaldifst.ArcIterator(graph, s))
        return output, np.array([arc.weight.value for arc in arcs])

    for plain, scaled in zip(scores(exported), scores(tmp_path), strict=True):
        assert plain.any()
        np.testing.assert_allclose(scaled, plain / 2, atol=1e-4)


@pytest.mark.parametrize("beam", ["0", "nan", "inf"])
def test_a_beam_out_of_range_is_refused(cli, tmp_path, beam):
    result = cli("export", tmp_path, "--out", tmp_path / "out", "--beam", beam, status=2)
    assert "--beam must be" in result.stderr


def test_no_word_is_left_on_a_token_that_follows_itself(tmp_path):
    lexicon = Lexicon.from_entries([("AA", "a a"), ("B", "b")])
    lang = Lang.build(lexicon, train_ngram([["AA", "B"]], 1), topology="modified").save(tmp_path)

    def path(graph, frames):
        search = Search(graph, SearchConfig())
        ids = [0 if token == "." else lexicon.tokens.index(token) for token in frames]
        search.advance(np.where(np.eye(len(lexicon.tokens))[ids], 0, -20.0))
        best = search.best_path()
        return [lang.words[word] for word in best.words], best.tokens.tolist() == ids

    graph = without_hidden_words(lang.search_graph())
    assert path(lang.search_graph(), ".aa.") == path(graph, "a.a.") == (["AA"], True)
    assert not path(graph, ".aa.")[1]


def test_a_folder_with_other_files_is_not_replaced(cli, demo_run, tmp_path):
    (tmp_path / "tokens.txt").write_text("mine")
    assert "tokens.txt" in cli("export", demo_run / "exp", "--out", tmp_path, status=2).stderr
    assert (tmp_path / "tokens.txt").read_text() == "mine"


def test_an_open_vocabulary_is_closed_for_sherpa_onnx(tmp_path):
    parts = ["<blk>", "▁", "A", "B"], ["AB BA", "A B"]
    closed = _closed(Lang.build(*parts, open_vocabulary=True).save(tmp_path / "lang"))
    plain = Lang.build(*parts, open_vocabulary=False)
    assert closed.words == plain.words
    np.testing.assert_array_equal(closed.search_graph().words, plain.search_graph().words)


def test_words_that_are_stored_with_the_model_are_exported(cli, demo_run, tmp_path):
    exp = shutil.copytree(demo_run / "exp", tmp_path / "exp")
    (words := tmp_path / "new.txt").write_text("MOAT M OW T\n")
    scored = "--out", tmp_path / "decode", "--words", words, "--save-best"
    cli("decode", exp, demo_run / "data/valid", *scored)
    cli("export", exp, "--out", tmp_path / "export")
    assert "MOAT" in (tmp_path / "export/words.txt").read_text().split()
