"""The progress bar of an analysis, which counts its steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from ctbench.reporting.tables import to_single_line
from ctbench.runner.progress import ProgressBar


@contextmanager
def show_steps(step_count: int, *, visible: bool) -> Iterator[Callable[[str], None]]:
    """Yield a function that takes the description of each of `step_count` steps, and shows it if `visible`."""
    bar, step_indices = ProgressBar(visible=visible), count()

    def start_step(description: str) -> None:
        index = next(step_indices)
        bar.set_progress(index / step_count, f"Step {index + 1} of {step_count}: {to_single_line(description)}")

    with bar:
        yield start_step
