"""What a word LM adds to the time of a large network, against taking its best tokens."""

import time
from pathlib import Path
from typing import Any

from snowfall_like.decoding.decoder import Decoder
from snowfall_like.diagnostics.bench.peers import lm_and_speech
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.recognition.recognizer import Recognizer
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import score

MODEL, MINUTES = "nvidia/parakeet-ctc-0.6b", 3


def parakeet_rows(run: Path) -> dict[str, Any]:
    arpa, prepared, positions = lm_and_speech(run, MINUTES)
    utterances = {}
    for record in map(prepared.record, positions):
        labels = prepared.labels(record)
        said = " ".join(each.text for each in labels.supervisions)
        utterances[labels.cut_id] = prepared.samples(record), said
    return compare_with_greedy(Recognizer.load(MODEL, device="cpu"), arpa, utterances)


def compare_with_greedy(
    recognizer: Recognizer, arpa: Path, utterances: dict[str, Any]
) -> dict[str, Any]:
    """CPU time and WER on (samples, text), an utterance a call. Both share the network's pass."""
    scorer, greedy = recognizer.scorer, recognizer.decoder
    with_lm = Decoder(Lang.build(greedy.lang.tokens, arpa), frame_seconds=scorer.frame_seconds)
    decoders = {"greedy": greedy, "with the LM": with_lm}
    seconds = dict.fromkeys(["network", *decoders], 0.0)
    found: dict[str, dict[str, list[str]]] = {name: {} for name in decoders}
    # The first utterance runs once before it counts, for what is loaded or compiled on the way.
    for number, (key, (samples, _)) in enumerate(
        [next(iter(utterances.items())), *utterances.items()]
    ):
        times = [time.process_time()]
        scores = scorer.batch([samples[:, None]])
        times.append(time.process_time())
        for name, decoder in decoders.items():
            found[name][key] = decoder.decode(scores)[0].text.upper().split()
            times.append(time.process_time())
        for name, start, end in zip(seconds, times, times[1:], strict=False):
            seconds[name] += (end - start) * (number > 0)
    spoken = {key: said.upper().split() for key, (_, said) in utterances.items()}
    return {
        "words": sum(map(len, spoken.values())),
        "network_seconds": seconds["network"],
        "decoders": {
            name: {"cpu_seconds": seconds[name], "wer": score(spoken, found[name]).wer}
            for name in decoders
        },
    }


def parakeet_table(results: dict[str, Any]) -> str:
    rows, cells = results["decoders"], []
    for name, row in rows.items():
        total, first = (
            results["network_seconds"] + r["cpu_seconds"] for r in (row, rows["greedy"])
        )
        times = f"{row['cpu_seconds']:.3f}", f"{total:.2f}", f"{total / first:.3f}"
        cells.append([name, f"{row['wer']:.2f}", *times])
    title = "Parakeet on {words} words".format(**results)
    return markdown_table([title, "WER", "CPU seconds", "with the network", "/ greedy"], cells)
