"""Errors that a user can act on, and the formatting that messages share."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb

MAX_MESSAGE_LENGTH = 2000


class UsageError(ValueError):
    """An invalid option or input. The message says what was found, what was expected and what to do.

    The command line prints the message without a traceback, and exits with status 2.
    """


class MissingOptionsError(UsageError):
    """A usage error that further options would resolve.

    Attributes:
        lines: The lines of the message. The last one introduces the options.
        options: The options with which the same call would succeed, by keyword.
    """

    def __init__(self, lines: Sequence[str], options: Mapping[str, str | Sequence[str]]) -> None:
        super().__init__(lines, options)
        self.lines, self.options = lines, options

    def __str__(self) -> str:
        options = {name: value if isinstance(value, str) else list(value) for name, value in self.options.items()}
        keywords = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return "\n".join([*self.lines, f"  {keywords}"])


def build_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> UsageError:
    """Return the error for an unknown name, which suggests the closest valid one.

    Args:
        category: What the name should identify, such as "metric".
        name: The name that was given.
        valid_names: All names of that category.
    """
    choices = sorted(valid_names)
    close_matches = get_close_matches(name.lower(), choices, n=1)
    suggestion = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    return UsageError(f"Unknown {category} {name!r}.{suggestion} Choices: {', '.join(choices) or 'none'}.")


def describe_exception(error: BaseException) -> str:
    """Return the type of `error`, its truncated message, and the file and line that raised it."""
    frames = extract_tb(error.__traceback__)
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    message = str(error)[:MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
    return f"{type(error).__name__}: {message}{location}"


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` with its noun, as in "1 row" or "1,200 rows". `plural` defaults to `singular` plus "s"."""
    return f"1 {singular}" if count == 1 else f"{count:,} {plural or singular + 's'}"


def format_list(items: Sequence[object], conjunction: str = "and") -> str:
    """Return one or more `items` joined by commas and a final `conjunction`, as in "a, b and c"."""
    *leading, last = map(str, items)
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last
