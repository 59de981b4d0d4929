"""Matrices as labelled heat maps in one SVG file."""

import base64
import io
from collections.abc import Mapping
from html import escape

import numpy as np

from snowfall_like.base.storage import write_text
from snowfall_like.base.textio import StrPath

_DARK_TO_BRIGHT = np.array(
    [[10, 8, 40], [90, 30, 120], [205, 70, 90], [250, 160, 60], [255, 250, 200]]
)
_MARGIN, _LABEL_HEIGHT = 10, 22


def write_heat_maps(
    path: StrPath,
    panels: Mapping[str, np.ndarray],
    limits: tuple[float, float],
    size: tuple[int, int],
    columns: int = 1,
) -> None:
    """Each panel is (rows, columns), drawn `size` pixels wide and high with row 0 at the top."""
    width, height = size
    step_x, step_y = width + _MARGIN, height + _LABEL_HEIGHT
    parts = []
    for index, (title, values) in enumerate(panels.items()):
        x, y = _MARGIN + index % columns * step_x, _LABEL_HEIGHT + index // columns * step_y
        image = base64.b64encode(_png((values - limits[0]) / (limits[1] - limits[0]))).decode()
        parts.append(
            f'<text x="{x}" y="{y - 5}">{escape(title)}</text>\n'
            f'<image x="{x}" y="{y}" width="{width}" height="{height}" preserveAspectRatio="none" '
            f'image-rendering="pixelated" href="data:image/png;base64,{image}"/>\n'
        )
    rows = -(-len(panels) // columns)
    write_text(
        path,
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{columns * step_x + _MARGIN}" '
        f'height="{rows * step_y + _MARGIN}" font-family="sans-serif" font-size="13">\n'
        f'<rect width="100%" height="100%" fill="white"/>\n{"".join(parts)}</svg>\n',
    )


def _png(shares: np.ndarray) -> bytes:
    """Values from 0 to 1 as an RGB image."""
    from PIL import Image

    stops = np.linspace(0, 1, len(_DARK_TO_BRIGHT))
    pixels = np.stack([np.interp(shares, stops, colour) for colour in _DARK_TO_BRIGHT.T], axis=2)
    Image.fromarray(pixels.astype(np.uint8)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()
