"""The benchmark's results as Markdown tables."""

from collections.abc import Mapping
from typing import Any

from snowfall_like.diagnostics.bench.step import step_table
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


def search_table(races: list[dict[str, Any]]) -> str:
    cells = []
    for race in races:
        first = next(iter(race["searches"].values()))["seconds"]
        for name, row in race["searches"].items():
            figures = row["seconds"], row["cpu_seconds"], row["seconds"] / first, row["wer"]
            sizes = race["threads"], race["utterances"], round(race["audio_seconds"])
            cells.append([name, *sizes, *(f"{figure:.2f}" for figure in figures)])
    header = "Search|Threads|Utterances|Speech, s|Seconds|CPU seconds|/ first|WER"
    return markdown_table(header.split("|"), cells)


def _number(value: float | None, layout: str, unit: float = 1) -> str:
    return "" if value is None else format(value / unit, layout)


_TABLES: dict[str, Any] = {
    "losses": _losses,
    "search": search_table,
    "peers": search_table,
    "step": step_table,
}
