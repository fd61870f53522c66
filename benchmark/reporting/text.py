"""Layout of text in any script: wrapping by display width, and isolating right-to-left names."""

import re
from unicodedata import combining, east_asian_width

from ctbench.reporting.tables import to_single_line

RIGHT_TO_LEFT_LETTERS = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
# Commas and brackets end a run, since they separate one name from the next.
RIGHT_TO_LEFT_RUN = re.compile(f"[{RIGHT_TO_LEFT_LETTERS}]+(?:[ \\d_/+%.\u200c\u200d-]+[{RIGHT_TO_LEFT_LETTERS}]+)*")


def measure_width(text: str) -> int:
    """Return the display width of `text`, in which an East Asian wide character counts as 2."""
    return sum(0 if combining(character) else 1 + (east_asian_width(character) in "WF") for character in text)


def wrap_text(text: str, max_width: int) -> list[str]:
    """Return `text` as lines whose display width is at most `max_width`. Only a longer word is broken."""
    lines = [""]
    for word in to_single_line(text).split():
        if lines[-1]:
            is_short = measure_width(word) <= max_width
            if measure_width(f"{lines[-1]} {word if is_short else word[0]}") > max_width:
                lines.append("")
            else:
                lines[-1] += " "
        for character in word:
            if measure_width(lines[-1] + character) > max_width:
                lines.append("")
            lines[-1] += character
    return lines


def isolate_right_to_left(text: str, opening: str = "\u2067", closing: str = "\u2069") -> str:
    """Put `opening` and `closing` around each right-to-left run of `text`, so that it cannot reorder its neighbours.

    The defaults are Unicode's directional isolates.
    """
    return RIGHT_TO_LEFT_RUN.sub(lambda run: opening + run[0] + closing, text)
