"""A matplotlib figure for a user's own code: it displays itself in a notebook, and finds fonts for its text."""

import io
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

DEFAULT_FONT = "DejaVu Sans"  # installed with matplotlib
PLACEHOLDER_FONT = "Last Resort"  # has a box for every character


class NotebookFigure(Figure):
    """A figure that IPython can display although pyplot does not manage it."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def add_fallback_fonts(figure: Figure) -> None:
    """Give each text of `figure` installed fonts for any characters that the default font lacks."""
    for text in figure.findobj(Text):
        families = [_find_font_family(character) for character in text.get_text() if not character.isascii()]
        text.set_fontfamily(list(dict.fromkeys([DEFAULT_FONT, *filter(None, families)])))


@cache
def _find_font_family(character: str) -> str | None:
    """Return an installed font family that has `character`, preferring the default and then a sans-serif one."""
    families = {font.name for font in font_manager.fontManager.ttflist if font.weight == 400 and font.style == "normal"}
    for family in sorted(families, key=lambda name: (name != DEFAULT_FONT, "Sans" not in name, name)):
        if not family.startswith(PLACEHOLDER_FONT):
            path = font_manager.findfont(font_manager.FontProperties(family=[family]))
            if font_manager.get_font(path).get_char_index(ord(character)):
                return family
    return None
