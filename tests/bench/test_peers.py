"""Every decoder is set up so that it finds the words, with the LM's help."""

import numpy as np
import pytest

from snowfall_like import Recognizer
from snowfall_like.diagnostics.bench import peers
from snowfall_like.diagnostics.bench.parakeet import compare_with_greedy, parakeet_table
from snowfall_like.diagnostics.bench.peers import TOKENS, Utterance, compare_decoders, peer_table
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from tests.pretrained.tiny import ctc_model


@pytest.mark.parametrize("name", peers.CONTENDERS)
def test_each_decoder_mends_a_doubtful_letter_by_the_lm(name, tmp_path, monkeypatch):
    contender = peers.CONTENDERS[name]
    for module in contender.modules:
        pytest.importorskip(module, reason=f"needs {module}, of the extra `peers`")
    monkeypatch.setattr(peers, "CONTENDERS", {name: contender})
    text = ["THE", "CAT", "SAT", "DOWN"]
    write_arpa(train_ngram([text] * 9 + [["MAT"]], 3), tmp_path / "lm.arpa.gz")
    columns = [column for letter in "THE|CAT|MAT|DOWN|" for column in (TOKENS.index(letter), 0)]
    scores = np.where(np.eye(len(TOKENS))[columns], 0, -20).astype(np.float32)
    scores[16, [TOKENS.index("M"), TOKENS.index("S")]] = np.log([0.55, 0.45])
    utterances = {"right": Utterance(scores, text), "wrong": Utterance(scores, [*text[:3], "UP"])}
    results = compare_decoders(tmp_path / "lm.arpa.gz", utterances, 2)
    found = {title: row["wer"] for title, row in results["decoders"].items()}
    assert found == {f"{name}, {kind} beams": 12.5 for kind in contender.beams}
    assert f"| {name}, default beams" in peer_table(results)


def test_an_lm_is_timed_against_greedy_decoding_with_the_network(tmp_path):
    pytest.importorskip("transformers")
    ctc_model(tmp_path / "hub", "parakeet_ctc")
    recognizer = Recognizer.load(tmp_path / "hub")
    write_arpa(train_ngram([["THE", "CAT"]], 2), tmp_path / "lm.arpa")
    samples = np.random.default_rng(0).standard_normal(16000, np.float32) / 10
    said = recognizer.transcribe(samples).text
    results = compare_with_greedy(recognizer, tmp_path / "lm.arpa", {"a": (samples, said)})
    assert said and results["decoders"]["greedy"]["wer"] == 0 < results["network_seconds"]
    assert "| with the LM" in parakeet_table(results)
