"""Line charts and heat maps as SVG. matplotlib is imported only when one is drawn."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

Point = tuple[float, float]

_MAX_POINTS = 400
_MARKED_POINTS = 30
_LOG_RATIO = 30.0  # a loss that falls this many times over would hide its end on a linear axis
# Drawn in place of the report's own colours, which follow the reader's light or dark theme.
_STAND_INS = {"train": "#000001", "valid": "#000002", "line": "#000003", "soft": "#000004"}


def line_chart(title: str, series: Mapping[str, Sequence[Point]]) -> str:
    """An HTML figure of value against step, with a line for each series. None may be empty."""
    values = [value for points in series.values() for _, value in points]
    logarithmic = min(values) > 0 and max(values) > _LOG_RATIO * min(values)
    with _figure(3.75, 2.1) as figure:
        axes = figure.subplots()
        axes.set(yscale="log" if logarithmic else "linear", frame_on=False)
        for name, points in series.items():
            style = ("--" if name == "valid" else "-") + "." * (len(points) <= _MARKED_POINTS)
            colour = _STAND_INS.get(name, _STAND_INS["soft"])
            axes.plot(*zip(*_thinned(sorted(points)), strict=True), style, color=colour)
        axes.set_xlim(left=0)
        axes.set_xlabel("step", color=_STAND_INS["soft"])
        axes.locator_params("x", nbins=5, integer=True)
        axes.yaxis.set_major_formatter("{x:.5g}")
        axes.minorticks_off()
        axes.tick_params(length=0, labelcolor=_STAND_INS["soft"])
        axes.grid(axis="y", color=_STAND_INS["line"])
        drawing = _svg(figure)
    for name, colour in _STAND_INS.items():
        drawing = drawing.replace(colour, f"var(--{name})")
    legend = " ".join(
        f'<span class="{escape(name)}">{escape(name)} {max(points)[1]:.4g}</span>'
        for name, points in series.items()
    )
    caption = escape(title) + (" (log scale)" if logarithmic else "")
    return f"<figure><figcaption><b>{caption}</b><br>last: {legend}</figcaption>{drawing}</figure>"


def heat_maps(
    panels: Mapping[str, "np.ndarray"],
    limits: tuple[float, float],
    inches: tuple[float, float],
    columns: int = 1,
) -> str:
    """Each matrix under its title, with row 0 at the top. `inches` is a panel's size."""
    rows = math.ceil(len(panels) / columns)
    with _figure(columns * inches[0], rows * inches[1]) as figure:
        for place, (title, values) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, place, title=title, xticks=[], yticks=[])
            axes.imshow(values, "magma", aspect="auto", interpolation="none").set_clim(limits)
        return _svg(figure, background="white")


@contextmanager
def _figure(width: float, height: float) -> Iterator[Any]:
    from matplotlib import style
    from matplotlib.figure import Figure

    # Text stays text, whatever the user's own style, and equal figures have equal bytes.
    ours = {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "", "font.size": 8}
    with style.context(["default", ours]):
        yield Figure((width, height), layout="constrained")


def _svg(figure: Any, background: str = "none") -> str:
    nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text := io.StringIO(), format="svg", metadata=nothing, facecolor=background)
    return "<svg" + text.getvalue().partition("<svg")[2].rstrip()


def _thinned(points: list[Point]) -> list[Point]:
    """Means of equal stretches, so that a long run's page stays small."""
    size = math.ceil(len(points) / _MAX_POINTS)
    stretches = (points[first : first + size] for first in range(0, len(points), size))
    return [(part[-1][0], sum(value for _, value in part) / len(part)) for part in stretches]
