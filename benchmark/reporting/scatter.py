"""A scatter plot with a logarithmic x axis, in which as many points are labelled as fit without overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np

from ctbench.contracts import Floats
from ctbench.reporting.figures import COLORS, NEUTRAL_COLOR, create_figure, render_figure, truncate_label
from ctbench.reporting.tables import to_single_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEIGHT_INCHES = 3.3
MAX_LABEL_COUNT, LABEL_FONT_SIZE = 14, 10
PRIORITY_POINT_COUNT = 3  # the best points, which are labelled first, as featured ones are
# Distances from a marker to its label, in typographic points. Beyond the first, a line joins the two.
LABEL_OFFSETS = (4, 12, 22, 34)
LABEL_DIRECTIONS = ((-1, 1), (1, 0), (-1, 0), (0, 1), (1, 1), (1, -1), (0, -1), (-1, -1))  # in order of preference
MARKER_CLEARANCE_PIXELS = 6
AMBIGUITY_PIXELS = 7  # by which a label without a line must be nearer to its own marker than to any other
LINE_CLEARANCE_PIXELS = 3.5
PADDING = np.array([[-1], [1]])  # adding it grows a box by one pixel on each side


@dataclass(frozen=True)
class ScatterPoint:
    """A point of the plot. One that `is_highlighted` is coloured, and one that `is_featured` is labelled first."""

    label: str
    x: float
    y: float
    is_highlighted: bool
    is_featured: bool

    @property
    def color(self) -> str:
        return COLORS[0] if self.is_highlighted else NEUTRAL_COLOR


def draw_scatter(points: Sequence[ScatterPoint], x_label: str) -> tuple[Figure, Any]:
    """Return a figure with the markers of `points` over an axis titled `x_label`, and its axes."""
    figure, axes = create_figure(HEIGHT_INCHES)
    for index, point in enumerate(points):
        axes.plot(point.x, point.y, "o", color=point.color, ms=5, gid=f"point-{index}")
    axes.grid(False)
    axes.set_xscale("log")
    axes.margins(0.12, 0.18)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    if points and max(point.x for point in points) > 30 * min(point.x for point in points):
        axes.minorticks_off()
    else:
        axes.locator_params(axis="x", subs=(1, 2, 5))
    axes.set_xlabel(x_label)
    return figure, axes


def render_scatter(figure: Figure, points: Sequence[ScatterPoint], file_format: str, line_vertices: Any = ()) -> bytes:
    """Label the points of a finished plot, and render it. In SVG, every marker has its label as a tooltip.

    Args:
        figure: The figure from `draw_scatter`.
        points: Its points, best first.
        file_format: "svg", "png" or "pdf".
        line_vertices: The data coordinates of a line that labels must not cover, of shape (vertices, 2).
    """
    from matplotlib import rc_context

    axes = figure.axes[0]
    if layout_engine := figure.get_layout_engine():
        layout_engine.execute(figure)
    with rc_context({"figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)  # so that nothing moves after the labels are placed
    to_pixels = axes.transData.transform
    centers = to_pixels(np.reshape([(point.x, point.y) for point in points], (-1, 2)))
    markers = np.stack([centers - MARKER_CLEARANCE_PIXELS, centers + MARKER_CLEARANCE_PIXELS], axis=1)
    boxes = [np.sort(to_pixels(segment), axis=0) + PADDING for segment in pairwise(line_vertices)]
    priority_indices = [i for i, point in enumerate(points) if i < PRIORITY_POINT_COUNT or point.is_featured]
    priority_indices += [index for index, point in enumerate(points) if point.is_highlighted]
    label_count = 0
    for index in dict.fromkeys([*priority_indices, *range(len(points))]):
        offsets = LABEL_OFFSETS if index in priority_indices else LABEL_OFFSETS[:1]
        obstacles = np.reshape([*np.delete(markers, index, axis=0), *boxes], (-1, 2, 2))
        box = _place_label(axes, points[index], offsets, obstacles, np.delete(centers, index, axis=0))
        if box is not None:
            boxes.append(box + 2 * PADDING)
            label_count += 1
        if label_count == MAX_LABEL_COUNT:
            break

    content = render_figure(figure, file_format)
    if file_format == "svg":
        for index, point in enumerate(points):
            tooltip = f"<g><title>{escape(to_single_line(point.label))}</title>"
            content = content.replace(f'<g id="point-{index}">'.encode(), tooltip.encode())
    return content


def _place_label(
    axes: Any, point: ScatterPoint, offsets: Sequence[int], obstacles: Floats, other_centers: Floats
) -> Floats | None:
    """Put the label at the first position that overlaps no obstacle, and cannot be taken for another marker's.

    Coordinates are in pixels, and a box is its lower and its upper corner, of shape (2, 2).

    Args:
        axes: The plot.
        point: The point to label.
        offsets: The distances from its marker to try.
        obstacles: The boxes to avoid, of shape (boxes, 2, 2).
        other_centers: The other markers, of shape (markers, 2).

    Returns:
        The label's box, or None if no position fits.
    """
    xy, text = (point.x, point.y), truncate_label(point.label)
    size, (low, high) = np.array(_measure_label(text, axes.figure.dpi)), axes.bbox.get_points()
    marker_center, pixels_per_point = axes.transData.transform(xy), axes.figure.dpi / 72
    for offset, (dx, dy) in product(offsets, LABEL_DIRECTIONS):
        center = marker_center + (offset * pixels_per_point + size / 2) * (dx, dy)
        box, has_line = np.array([center - size / 2, center + size / 2]), offset > LABEL_OFFSETS[0]
        is_overlapping = ((box[0] < obstacles[:, 1]) & (box[1] > obstacles[:, 0])).all(axis=1).any()
        if is_overlapping or (box[0] < low).any() or (box[1] > high).any():
            continue
        if _is_unambiguous(box, marker_center, other_centers, has_line=has_line):
            alignment = {"ha": ("right", "center", "left")[dx + 1], "va": ("top", "center", "bottom")[dy + 1]}
            style = {"xytext": (offset * dx, offset * dy), "textcoords": "offset points"}
            axes.annotate(text, xy, color=point.color, size=LABEL_FONT_SIZE, **style, **alignment)
            if has_line:
                line = {"arrowstyle": "-", "color": point.color, "lw": 0.6, "shrinkA": 0, "shrinkB": 0}
                axes.annotate("", xy, arrowprops=line, **style)
            return box
    return None


@lru_cache(maxsize=1024)
def _measure_label(text: str, dpi: float) -> tuple[float, float]:
    """Return the width and height of `text` in pixels. Measuring is slow, and a site's plots share their labels."""
    from matplotlib.figure import Figure

    box = Figure(figsize=(0.1, 0.1), dpi=dpi).text(0, 0, text, size=LABEL_FONT_SIZE).get_window_extent()
    return box.width, box.height


def _is_unambiguous(box: Floats, center: Floats, other_centers: Floats, *, has_line: bool) -> bool:
    """Return whether a label in `box` is clearly nearest to the marker at `center`, or its line passes no other."""
    direction = np.clip(center, *box) - center
    if not has_line:
        distances = np.linalg.norm(np.clip(other_centers, *box) - other_centers, axis=1)
        return bool(np.all(distances >= np.linalg.norm(direction) + AMBIGUITY_PIXELS))
    positions = (other_centers - center) @ direction / (direction @ direction)  # along the line, from 0 to 1
    distances = np.linalg.norm(center + np.minimum(positions, 1)[:, None] * direction - other_centers, axis=1)
    return bool(np.all((positions <= 0) | (distances >= LINE_CLEARANCE_PIXELS)))
