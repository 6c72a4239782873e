"""A graph as text and as a picture."""

import io

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from fastcem.backends.cpu.layers import Array
from fastcem.searches.spaces import Graphs

_PIXELS, _OVERSAMPLING = 400, 2
_MOST_TO_ARRANGE = 100  # vertices; more stay on a circle


def as_graph6(graphs: Array, directed: bool) -> str:
    """A line for each, in McKay's graph6 format or his digraph6."""
    count, order, _ = graphs.shape
    bits = graphs.reshape(count, -1) if directed else graphs[:, np.tri(order, k=-1, dtype=bool)]
    bits = np.hstack([bits, np.zeros((count, -bits.shape[1] % 6), np.uint8)])
    size = [order] if order < 63 else [63, order >> 12, order >> 6 & 63, order & 63]
    header = "&" * directed + "".join(chr(63 + code) for code in size)
    codes = 63 + bits.reshape(count, -1, 6) @ np.array([32, 16, 8, 4, 2, 1], np.uint8)
    return "\n".join(header + row.tobytes().decode() for row in codes)


def as_png(matrix: Array, space: Graphs) -> bytes:
    """Colour 0 is not drawn. An arc is thick at its head."""
    side, radius = _PIXELS * _OVERSAMPLING, _OVERSAMPLING * min(9, 400 / space.n)
    places = (0.5 + 0.5j + 0.46 * _arrange(matrix)) * side
    canvas = ImageDraw.Draw(image := Image.new("RGB", (side, side), "white"))
    for tail, head in np.argwhere(matrix if space.directed else np.triu(matrix)):
        color = ImageColor.getrgb(f"hsl({(215 + 360 * (int(matrix[tail, head]) - 1) // (space.colors - 1))}, 55%, 45%)")
        start, end = places[tail], places[head]
        for point, width in [(start, 1), (0.2 * start + 0.8 * end, 4)][: 1 + space.directed]:
            canvas.line([point.real, point.imag, end.real, end.imag], color, width * _OVERSAMPLING)
    for vertex, place in enumerate(places):
        x, y = place.real, place.imag
        canvas.ellipse([x - radius, y - radius, x + radius, y + radius], "white", "black", _OVERSAMPLING)
        canvas.text((x, y), str(vertex), "black", anchor="mm", font_size=max(1.2 * radius, 1))
    image.reduce(_OVERSAMPLING).save(file := io.BytesIO(), "png")
    return file.getvalue()


def _arrange(matrix: Array) -> Array:
    """Complex places in the unit disc, at distances like those in the graph: stress majorisation, from a circle."""
    order = len(matrix)
    places = np.exp(2j * np.pi * np.arange(order) / order)
    if order > _MOST_TO_ARRANGE:
        return places
    distances = np.where(matrix | matrix.T, 1.0, np.inf)
    for via in range(order):
        distances = np.minimum(distances, distances[:, via, None] + distances[via])
    distances = np.minimum(distances, 1 + distances[np.isfinite(distances)].max(initial=0))
    for _ in range(100):
        gaps = places[:, None] - places
        places = (distances * gaps / (abs(gaps) + 1e-9)).mean(1)
    return np.asarray(places / abs(places).max())
