"""The benchmark's results as Markdown tables."""

from collections.abc import Mapping
from typing import Any

from snowfall_like.diagnostics.bench.loader import loader_table
from snowfall_like.diagnostics.bench.parakeet import parakeet_table
from snowfall_like.diagnostics.bench.peers import peer_table
from snowfall_like.diagnostics.bench.step import step_table
from snowfall_like.diagnostics.bench.vocabulary import vocabulary_table
from snowfall_like.scoring.markdown import markdown_table


def as_text(results: Mapping[str, Any]) -> str:
    parts = ["{workload}\n{device}, {threads} thread(s), torch {torch}".format(**results)]
    for name, table in _TABLES.items():
        if results.get(name):
            parts.append(table(results[name]))
    return "\n\n".join(parts)


def _losses(rows: list[dict[str, Any]]) -> str:
    header = "Job|Output|Batch|Frames|Fused, ms|k2 / fused|CTC / fused|Cosine|Fused, MB|k2, MB"
    cells = [
        [
            *(row[name] for name in ("job", "output", "utterances", "frames")),
            _number(1e3 * row["seconds"]["fused"], ".1f"),
            *(_number(row["time_over_fused"].get(name), ".1f") for name in ("k2", "ctc")),
            _number(row["least_cosine"], ".5f"),
            *(_number(row["peak_bytes"].get(name), ".0f", 1e6) for name in ("fused", "k2")),
        ]
        for row in rows
    ]
    return markdown_table(header.split("|"), cells)


def _scaling(rows: list[dict[str, Any]]) -> str:
    cells = [
        [
            *(row[name] for name in ("job", "output", "ten_times_the")),
            *(_number(row[name], ".1f") for name in ("time_ratio", "memory_ratio")),
        ]
        for row in rows
    ]
    return markdown_table(["Job", "Output", "Ten times the", "Time ratio", "Memory ratio"], cells)


def _searches(runs: list[dict[str, Any]]) -> str:
    cells = [
        [name, run["threads"], run["utterances"]]
        + [_number(row[key], ".2f") for key in ("seconds", "time_over_fused", "wer")]
        for run in runs
        for name, row in run["searches"].items()
    ]
    return markdown_table(["Search", "Threads", "Utterances", "Seconds", "/ fused", "WER"], cells)


def _shares(shares: dict[str, float]) -> str:
    cells = [[phase, f"{share:.1%}"] for phase, share in shares.items()]
    return markdown_table(["Phase", "The loss's share of a step"], cells)


def _number(value: float | None, layout: str, unit: float = 1) -> str:
    return "" if value is None else format(value / unit, layout)


_TABLES: dict[str, Any] = {
    "losses": _losses,
    "vocabulary": vocabulary_table,
    "scaling": _scaling,
    "search": _searches,
    "peers": peer_table,
    "parakeet": parakeet_table,
    "loader": loader_table,
    "step": step_table,
    "loss_share": _shares,
}
