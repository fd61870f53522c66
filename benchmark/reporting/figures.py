"""The style of all figures, their rendering to reproducible bytes, and the forest and overlap plots.

matplotlib is imported inside the functions, so that output without figures does not pay for the import.
"""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ctbench.contracts import Floats, Integers
from ctbench.reporting.tables import to_single_line
from ctbench.reporting.text import measure_width, wrap_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Mid-tones, legible on a light or a dark page.
NEUTRAL_COLOR = "#7d8590"
COLORS = ("#2f81f7", "#e8710a", "#1fa187", "#d6409f", "#8e6bf2", "#b8960c", "#e5484d", "#7d8590")
FOREGROUND_PARAMETERS = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
STYLE: Any = {
    "svg.hashsalt": "ctbench", "svg.fonttype": "none", "text.parse_math": False, "font.size": 11,
    "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "axes.grid": True,
    "grid.color": NEUTRAL_COLOR, "grid.alpha": 0.2, "figure.constrained_layout.use": True,
    **dict.fromkeys(FOREGROUND_PARAMETERS, NEUTRAL_COLOR),
}  # fmt: skip
PDF_STYLE: Any = {**dict.fromkeys(FOREGROUND_PARAMETERS, "black"), "pdf.fonttype": 42}  # journals reject Type 3 fonts
OMITTED_METADATA = {"svg": ("Date", "Creator"), "png": ("Software",), "pdf": ("CreationDate",)}
WIDTH_INCHES = 5.2  # at which the labels are legible on a phone
MAX_LABEL_LENGTH = 34
MAX_OVERLAP_PANELS = 8
MAX_TICK_LABEL_WIDTH = 20  # in characters; longer labels go above their rows
MAX_LINE_WIDTH = 48  # the characters that fit across a figure
LINE_INCHES, ROW_INCHES = 0.2, 0.27


def use_figure_style(file_format: str = "svg") -> Any:
    """Return the context manager in which to draw and render a figure. `file_format` "pdf" selects the print style."""
    import matplotlib.style

    return matplotlib.style.context(["default", STYLE, PDF_STYLE if file_format == "pdf" else {}])


def create_figure(height: float) -> tuple[Figure, Any]:
    """Return a new figure of `height` inches, and its axes."""
    from ctbench.reporting.notebook_figure import NotebookFigure

    figure = NotebookFigure(figsize=(WIDTH_INCHES, height))
    return figure, figure.add_subplot()


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` as a file in `file_format` ("svg", "png" or "pdf"), without metadata that varies between runs."""
    buffer, metadata = io.BytesIO(), dict.fromkeys(OMITTED_METADATA[file_format])
    with warnings.catch_warnings():
        if file_format == "svg":  # its text is drawn by the browser, with the reader's fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure.savefig(buffer, format=file_format, metadata=metadata, transparent=file_format == "svg", dpi=160)
    return buffer.getvalue()


def render_svg(draw: Callable[[], Figure]) -> bytes:
    """Call `draw` in the style of a web page, and return its figure as SVG."""
    with use_figure_style():
        return render_figure(draw(), "svg")


def wrap_label(label: str, max_width: int = MAX_LINE_WIDTH) -> str:
    """Return `label` in full, with line breaks that keep it within `max_width` characters."""
    return "\n".join(wrap_text(label, max_width))


def create_row_figure(labels: Sequence[str], axis_label: str, extra_height: float = 0) -> tuple[Figure, Any, Floats]:
    """Create a figure with one horizontal row for each label. No label is shortened, and none narrows the axes.

    Args:
        labels: The n labels, from the top down. Short ones go beside their rows, and long ones above them. A
            prefix that all share, such as "sex: ", becomes the title.
        axis_label: The label of the horizontal axis.
        extra_height: Inches to add, such as for a legend.

    Returns:
        The figure, its axes, and the vertical coordinate of each row (n).
    """
    heading, separator, _ = labels[0].partition(": ") if len(labels) > 1 else ("", "", "")
    has_heading = separator and all(label.startswith(heading + separator) for label in labels)
    title = wrap_label(heading, 34) if has_heading else ""
    labels = [label.removeprefix(heading + separator) for label in labels] if has_heading else labels
    are_short = all(measure_width(label) <= MAX_TICK_LABEL_WIDTH for label in labels)
    texts, axis_text = list(map(wrap_label, labels)), wrap_label(axis_label, 34 if are_short else MAX_LINE_WIDTH)
    heights = [ROW_INCHES + (0 if are_short else LINE_INCHES * (1 + text.count("\n"))) for text in texts]
    positions = ROW_INCHES / 2 - np.cumsum(heights)  # in inches from the top
    line_count = len(title.splitlines()) + len(axis_text.splitlines())
    figure, axes = create_figure(0.55 + extra_height + sum(heights) + LINE_INCHES * line_count)
    axes.set_title(title, loc="left", size=10.5)
    axes.set(xlabel=axis_text, ylim=(-sum(heights) - 0.05, 0.05), yticks=[])
    if are_short:
        axes.set_yticks(positions, texts)
    else:
        axes.spines["left"].set_visible(False)
        for text, position in zip(texts, positions, strict=True):
            transform = axes.get_yaxis_transform()
            axes.text(0, position + 0.07, text, transform=transform, va="bottom", size=10.5, in_layout=False)
    return figure, axes, positions


def truncate_label(label: str) -> str:
    """Return `label` on one line. A long one loses its middle, since specs differ most at their ends."""
    label, half_length = to_single_line(label), MAX_LABEL_LENGTH // 2
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[: half_length - 1]}…{label[-half_length:]}"


def draw_forest_plot(estimates: Mapping[str, tuple[float, Sequence[float], bool]]) -> tuple[Figure, Any]:
    """Draw a forest plot.

    Args:
        estimates: By label, from the bottom up: the point estimate, the interval's bounds (empty if it has none),
            and whether to highlight it.

    Returns:
        The figure and its axes.
    """
    figure, axes = create_figure(1.1 + 0.25 * len(estimates))
    for position, (estimate, interval, is_highlighted) in enumerate(estimates.values()):
        color = COLORS[0] if is_highlighted else NEUTRAL_COLOR
        axes.plot(interval, [position] * len(interval), color=color, lw=2)
        axes.plot(estimate, position, "o", color=color)
    axes.set_yticks(range(len(estimates)), [truncate_label(label) for label in estimates])
    axes.set_ylim(-0.6, max(1, len(estimates)) - 0.4)
    return figure, axes


def draw_overlap_figure(propensity: Floats, t: Integers, arms: Sequence[str]) -> Figure:
    """Draw mirrored histograms of each arm's propensity score: above, the rows that received it; below, the others.

    Args:
        propensity: Propensity scores, of shape (rows, arms).
        t: The arm that each row received, of shape (rows,).
        arms: The arms' names. With two arms, only the second is plotted.

    Returns:
        The figure.
    """
    plotted_arms = [1] if len(arms) == 2 else range(min(len(arms), MAX_OVERLAP_PANELS))
    bin_edges = np.linspace(0, 1, 41)
    titles = [wrap_label(f"chance of {arms[arm]}", MAX_LINE_WIDTH - 4) for arm in plotted_arms]
    figure, unused_axes = create_figure(0.5 + sum(1.3 + LINE_INCHES * title.count("\n") for title in titles))
    unused_axes.remove()
    panels = figure.subplots(len(plotted_arms), squeeze=False, sharex=True)[:, 0]
    for arm, title, axes in zip(plotted_arms, titles, panels, strict=True):
        for mask, sign, color in ((t == arm, 1, COLORS[0]), (t != arm, -1, COLORS[1])):
            frequencies = np.histogram(propensity[mask, arm], bin_edges)[0] / max(1, mask.sum())
            axes.stairs(sign * frequencies, bin_edges, fill=True, color=color, alpha=0.8)
        axes.set_yticks([])
        axes.set_ylabel("others | got it", size=10.5)
        axes.set_title(title, loc="left", size=10.5)
    return figure
