"""Line charts as inline SVG. Colours and fonts come from the report's style sheet."""

import math
from collections.abc import Mapping, Sequence
from html import escape

Point = tuple[float, float]

_WIDTH, _HEIGHT = 360, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 18, 10, 34
_MAX_POINTS = 400
_MARKED_POINTS = 30
_LOG_RATIO = 30.0  # a loss that falls this many times over would hide its end on a linear axis


def line_chart(title: str, series: Mapping[str, Sequence[Point]]) -> str:
    """A figure of value against step, with one line for each named series. None may be empty."""
    lines = {name: _thinned(sorted(points)) for name, points in series.items()}
    steps = [step for points in lines.values() for step, _ in points]
    values = [value for points in lines.values() for _, value in points]
    logarithmic = min(values) > 0 and max(values) > _LOG_RATIO * min(values)
    warp = math.log10 if logarithmic else float
    x_ticks = _ticks(0.0, max(max(steps), 4.0))
    y_ticks = (_decades if logarithmic else _ticks)(min(values), max(values))
    low, high = warp(y_ticks[0]), warp(y_ticks[-1])

    def x(step: float) -> str:
        return f"{_LEFT + (_WIDTH - _LEFT - _RIGHT) * step / x_ticks[-1]:.1f}"

    def y(value: float) -> str:
        return f"{_TOP + (_HEIGHT - _TOP - _BOTTOM) * (high - warp(value)) / (high - low):.1f}"

    parts = [
        f'<line class="grid" x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(tick)}" y2="{y(tick)}"/>'
        f'<text x="{_LEFT - 6}" y="{y(tick)}" dy="4" text-anchor="end">{tick:.5g}</text>'
        for tick in y_ticks
    ]
    baseline = _HEIGHT - _BOTTOM + 16
    parts += [
        f'<text x="{x(tick)}" y="{baseline}" text-anchor="middle">{_short(tick)}</text>'
        for tick in x_ticks
    ]
    parts.append(
        f'<text x="{x(x_ticks[-1] / 2)}" y="{_HEIGHT - 3}" text-anchor="middle">step</text>'
    )
    legend = []
    for name, points in lines.items():
        label = escape(name)
        path = " ".join(f"{x(step)},{y(value)}" for step, value in points)
        parts.append(f'<polyline class="{label}" points="{path}"/>')
        if len(points) <= _MARKED_POINTS:
            parts += [
                f'<circle class="{label}" cx="{x(step)}" cy="{y(value)}" r="2.5">'
                f"<title>{label}, step {step:.0f}: {value:.4g}</title></circle>"
                for step, value in points
            ]
        legend.append(f'<span class="{label}">{label} {max(series[name])[1]:.4g}</span>')
    caption = escape(title) + (" (log scale)" if logarithmic else "")
    return (
        f"<figure><figcaption><b>{caption}</b><br>last: {' '.join(legend)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{caption}">'
        f"{''.join(parts)}</svg></figure>"
    )


def _thinned(points: list[Point]) -> list[Point]:
    """Means of equal stretches, so that a long run's page stays small."""
    size = math.ceil(len(points) / _MAX_POINTS)
    stretches = (points[first : first + size] for first in range(0, len(points), size))
    return [(part[-1][0], sum(value for _, value in part) / len(part)) for part in stretches]


def _ticks(low: float, high: float) -> list[float]:
    """Up to seven round numbers that enclose the range."""
    if high - low <= 1e-6 * abs(high) + 1e-30:
        # A flat line lies at an edge, so that no axis shows over 100% or a negative loss.
        low, high = (low - 0.1 * abs(high), high) if abs(high) > 1e-29 else (0.0, 1.0)
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if (high - low) / 5 <= unit * factor)
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _decades(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(max(low, 1e-300))), math.ceil(math.log10(high))
    stride = max(math.ceil((last - first) / 6), 1)
    return [10.0**power for power in range(first, last + stride, stride)]


def _short(step: float) -> str:
    return f"{step / 1000:g}k" if step >= 10_000 else f"{step:g}"
