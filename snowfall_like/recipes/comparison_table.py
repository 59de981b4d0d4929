"""The table of a comparison of objectives: each arm against the control of its seed."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from snowfall_like.scoring.bootstrap import Comparison, compare
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import Pairs, Unit, read_pairs


class Arm(NamedTuple):
    name: str
    seed: int
    tuning_wer: float
    reporting: Path  # the folder of ref.txt and hyp.txt


def as_text(arms: Sequence[Arm], control: str, winner: str, unit: Unit = "word") -> str:
    pairs = {
        (arm.name, arm.seed): read_pairs(arm.reporting / "ref.txt", arm.reporting / "hyp.txt", unit)
        for arm in arms
    }
    rows = []
    for arm in arms:
        result = compare(pairs[control, arm.seed], pairs[arm.name, arm.seed])
        role = {control: " (control)", winner: " (winner)"}.get(arm.name, "")
        change = ["", "", ""] if arm.name == control else _change(result)
        rows.append(
            [arm.name + role, arm.seed, f"{arm.tuning_wer:.2f}", f"{result.wer_b:.2f}", *change]
        )

    seeds = [arm.seed for arm in arms if arm.name == control]
    pooled: list[Pairs] = [
        {f"{seed} {key}": pair for seed in seeds for key, pair in pairs[name, seed].items()}
        for name in (control, winner)
    ]
    # All seeds' results for an utterance are drawn together, as they are far from independent.
    result = compare(pooled[0], pooled[1], {key: key.partition(" ")[2] for key in pooled[0]})
    rows.append([f"{winner} (winner)", "pooled", "", f"{result.wer_b:.2f}", *_change(result)])
    rate = "CER" if unit == "char" else "WER"
    header = "Arm", "Seed", f"Tuning {rate}", f"Reporting {rate}", "Difference", "95% interval"
    return markdown_table([*header, "Relative"], rows)


def _change(result: Comparison) -> list[str]:
    relative = "" if result.relative is None else f"{result.relative:+.1f}%"
    return [f"{result.difference:+.2f}", "{:+.2f} to {:+.2f}".format(*result.interval), relative]
