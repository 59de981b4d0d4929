"""One self-contained HTML page about a run. It has no script and loads nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from snowfall_like.base.errors import InputError
from snowfall_like.scoring.charts import line_chart
from snowfall_like.scoring.run_results import (
    Curves,
    Decoding,
    read_decodings,
    read_run_curves,
    read_tuning,
    read_vocabulary,
)
from snowfall_like.scoring.verdict import failure
from snowfall_like.scoring.wer import GAP, Score, align_words, measure, operation

_TITLES = {
    "mmi": "MMI loss a frame",
    "mbr": "MBR loss a frame",
    "ctc": "CTC loss a frame",
    "grad_norm": "Gradient norm",
    "lr": "Learning rate",
    "kept": "Frames kept, %",
}
_NOT_DRAWN = ("minutes", "frames", "all_frames", "dropped", "epoch")
_SETTINGS_SHOWN = ("method", "lm_scale", "word_penalty")

# How many of each the page shows in detail. Its summary has all decodings.
_DECODINGS, _SPEAKERS, _CONFUSIONS, _UTTERANCES = 12, 60, 15, 20

_STYLE = """
:root { color-scheme: light dark; --ink: #1d2330; --soft: #5b6474; --line: #dde1e8; --paper: #fff;
  --train: #2463b8; --valid: #c2500a; --S: #fdecc8; --D: #fbd9d9; --I: #d6e9fb; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e7ee; --soft: #a0a8b7; --line: #363c49;
  --paper: #161a22; --train: #6fa9f5; --valid: #f59a55;
  --S: #56430f; --D: #5c2427; --I: #1d3f63; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { margin-bottom: 0; } h2 { margin-top: 2rem; } h3 { margin: 1.4rem 0 .4rem; }
p, caption, th, figcaption, small { color: var(--soft); } b { color: var(--ink); }
.columns { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr));
  gap: 1rem 2rem; align-items: start; }
figure { margin: 0; }
figure svg { width: 100%; height: auto; } figcaption span { margin-right: .6em; }
.train { color: var(--train); } .valid { color: var(--valid); }
.scroll { overflow-x: auto; } caption { text-align: left; font-weight: 600; padding: .2rem .6rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .6rem; border-bottom: 1px solid var(--line); text-align: right;
  white-space: nowrap; } th { font-weight: 500; }
tr > :first-child { text-align: left; white-space: normal; min-width: 7rem; }
td svg { display: block; width: min(16rem, 14vw); height: .8rem; fill: var(--train); }
summary { cursor: pointer; font-size: 1.2rem; font-weight: 600; margin-top: 1.2rem; }
.utterance { border-top: 1px solid var(--line); padding: .5rem 0; }
.words { display: flex; flex-wrap: wrap; gap: .4rem .15rem;
  font: 13px/1.35 ui-monospace, monospace; }
.words span, .key { padding: .1rem .25rem; border-radius: 3px; white-space: pre-line; }
.S { background: var(--S); } .D { background: var(--D); } .I { background: var(--I); }
"""


def render_report(out: Path, unit: str | None = None) -> str:
    """The page for a recipe's folder, or for an experiment's or a decoding's alone."""
    curves, decodings = read_run_curves(out), read_decodings(out, unit)
    if not curves and not decodings:
        message = "has neither exp/metrics.jsonl nor a wer.json in decode/"
        raise InputError(f"{message}; give the --out folder of a recipe or of the demo", out)
    name = escape(out.resolve().name)
    body = [f"<h1>{name}</h1>", _headline(out, curves, decodings)]
    if decodings:
        rows = [[_name_and_settings(d), *_score_cells(d.total)] for d in decodings]
        body += [
            f"<h2>{'Character' if decodings[0].unit == 'char' else 'Word'} error rates</h2>",
            _table(["Decoding", *_score_columns(decodings[0].unit)], rows),
        ]
    if curves:
        body += ["<h2>Training</h2>", _charts(curves)]
    if decodings:
        body.append("<h2>Errors</h2>")
        body += [_details(d, d is decodings[0]) for d in decodings[:_DECODINGS]]
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            f"<title>{name}: snowfall-like report</title><style>{_STYLE}</style></head><body>",
            *body,
            "</body></html>\n",
        ]
    )


def _headline(out: Path, curves: Curves, decodings: list[Decoding]) -> str:
    """The first result that the decoder was not tuned on, and whether it is worth anything."""
    parts, problem = [], None
    if decodings:
        tuning, vocabulary = read_tuning(out), read_vocabulary(out)
        whole = main = next((d for d in decodings if not d.includes(tuning)), decodings[0])
        if tuning and whole.includes(tuning):
            main = whole.without(tuning) or whole
        parts.append(f"<b>{main.total.wer:.2f}% {main.measure}</b> in {escape(main.name)}.")
        parts += [f"{remark}." for remark in main.remarks(vocabulary)]
        problem = failure(whole, curves, vocabulary)
    if "minutes" in curves:
        step, minutes = max(max(points) for points in curves["minutes"].values())
        parts.append(f"Trained for {step:,.0f} steps in {minutes:.1f} minutes.")
    alarm = f'<p class="key D" role="alert"><b>{escape(problem)}</b></p>' if problem else ""
    return f"{alarm}<p>{' '.join(parts)}</p>"


def _charts(curves: Curves) -> str:
    others = [name for name in curves if name not in (*_TITLES, *_NOT_DRAWN)]
    names = [name for name in (*_TITLES, *others) if name in curves and not name.endswith("_share")]
    figures = (line_chart(_TITLES.get(name, name), curves[name]) for name in names)
    return f'<div class="columns">{"".join(figures)}</div>'


def _name_and_settings(decoding: Decoding) -> str:
    settings = decoding.settings
    notes = [f"{key} {settings[key]}" for key in _SETTINGS_SHOWN if key in settings]
    notes += [decoding.measure] if decoding.unit != "word" else []
    return escape(decoding.name) + f"<br><small>{escape(', '.join(notes))}</small>" * bool(notes)


def _details(decoding: Decoding, is_open: bool) -> str:
    parts = [f"<summary>{escape(decoding.name)}: {decoding.total.wer:.2f}%</summary>"]
    if speakers := decoding.by_speaker():
        parts.append(_speakers(speakers, decoding.unit, _SPEAKERS))
    if decoding.total.errors:
        parts.append(_confusions(decoding.confusions(), _CONFUSIONS))
        parts.append(_worst_utterances(decoding, _UTTERANCES))
    else:
        parts.append("<p>Every word is right.</p>")
    return f"<details{' open' if is_open else ''}>{''.join(parts)}</details>"


def _speakers(scores: dict[str, Score], unit: str, limit: int) -> str:
    worst = sorted(scores.items(), key=lambda item: -item[1].wer)[:limit]
    longest = max(worst[0][1].wer, 1.0)
    bar = '<svg aria-hidden="true"><rect width="{:.1%}" height="100%" rx="2"/></svg>'
    rows = [[escape(name), bar.format(s.wer / longest), *_score_cells(s)] for name, s in worst]
    note = f"<p>The worst {limit} of {len(scores)}.</p>" if len(scores) > limit else ""
    table = _table(["Speaker", "", *_score_columns(unit)], rows)
    return f"<h3>{measure(unit)} by speaker</h3>{note}{table}"


def _confusions(counts: Counter[tuple[str, str]], limit: int) -> str:
    tables = []
    for mark, title, header in (
        ("S", "Substitutions", "Said → recognised"),
        ("D", "Deletions", "Said"),
        ("I", "Insertions", "Recognised"),
    ):
        rows = [
            [" → ".join(f"<bdi>{escape(word)}</bdi>" for word in pair if word != GAP), str(count)]
            for pair, count in counts.most_common()
            if operation(*pair) == mark
        ]
        if rows:
            tables.append(_table([header, "Times"], rows[:limit], title))
    return f'<h3>Commonest confusions</h3><div class="columns">{"".join(tables)}</div>'


def _worst_utterances(decoding: Decoding, limit: int) -> str:
    wrong = [(name, score) for name, score in decoding.scores.items() if score.errors]
    parts = [
        "<h3>Utterances with the most errors</h3><p>The reference stands above the hypothesis: "
        '<span class="key S">substituted</span> <span class="key D">deleted</span> '
        '<span class="key I">inserted</span></p>'
    ]
    for name, score in sorted(wrong, key=lambda item: (-item[1].errors, -item[1].wer))[:limit]:
        words = "".join(
            f'<span class="{operation(ref, hyp)}">{escape(ref) or "∅"}\n{escape(hyp) or "∅"}</span>'
            for ref, hyp in align_words(*decoding.pairs[name])
        )
        parts.append(
            f'<div class="utterance"><b>{escape(name)}</b> <small>{score.errors} wrong, '
            f"{score.words} in the reference</small>"
            f'<div class="words" dir="auto">{words}</div></div>'
        )
    return "".join(parts)


def _score_columns(unit: str) -> list[str]:
    counted = "Characters" if unit == "char" else "Words"
    return [f"{measure(unit)}, %", "Errors", counted, "Sub", "Del", "Ins"]


def _score_cells(score: Score) -> list[str]:
    counts = (score.errors, score.words, score.subs, score.dels, score.ins)
    return [f"<b>{score.wer:.2f}</b>", *(f"{count:,}" for count in counts)]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], caption: str = "") -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    caption = f"<caption>{caption}</caption>" if caption else ""
    return f'<div class="scroll"><table>{caption}<tr>{head}</tr>{body}</table></div>'
