"""Progress on standard error: a bar on a terminal or in a notebook, and an occasional line in a log."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ctbench.contracts import Record, Series
from ctbench.runner.blocks import Block

LOG_INTERVAL_SECONDS = 10
OVERHEAD_SECONDS = 0.02  # per draw, outside the method


class ProgressBar:
    """A progress bar, shown while it is entered as a context manager."""

    def __init__(self, text: str = "", *, visible: bool) -> None:
        """Start with the label `text`. Unless `visible`, nothing is printed."""
        self._console = Console(stderr=True, quiet=not visible)
        self._is_live = visible and (self._console.is_terminal or self._console.is_jupyter)
        columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        self._progress = Progress(
            *columns, console=self._console, transient=True, redirect_stdout=False, refresh_per_second=2
        )
        self._task = self._progress.add_task(text, total=1)
        self._last_log_time = time.monotonic()

    def __enter__(self) -> Self:
        if self._is_live:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._progress.stop()

    def set_progress(self, completed_share: float, text: str) -> None:
        """Set the bar to `completed_share`, from 0 to 1, and its label to `text`."""
        self._progress.update(self._task, completed=completed_share, description=text)
        if not self._is_live and time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            self._console.print(text, markup=False, highlight=False)


class RunProgress(ProgressBar):
    """A run's progress bar. Its remaining time uses each job's finished draws or, with none, the plan's estimate."""

    def __init__(self, blocks: Sequence[Block], *, visible: bool) -> None:
        self._estimates = {block.job.series: block.job.seconds_per_draw + OVERHEAD_SECONDS for block in blocks}
        self._draw_counts = Counter(block.job.series for block in blocks for _ in block.draws)
        self._finished_counts, self._spent_seconds = Counter[Series](), defaultdict[Series, float](float)
        self._start_time = time.monotonic()
        super().__init__(f"0/{self._draw_counts.total()} draws", visible=visible)

    def add_records(self, records: Sequence[Record]) -> None:
        """Count the finished `records`, and update the bar."""
        if not records:
            return
        for record in records:
            self._finished_counts[record.series] += 1
            self._spent_seconds[record.series] += record.seconds + OVERHEAD_SECONDS
        spent, remaining = sum(self._spent_seconds.values()), 0.0
        for series, draw_count in self._draw_counts.items():
            finished = self._finished_counts[series]
            seconds_per_draw = self._spent_seconds[series] / finished if finished else self._estimates[series]
            remaining += (draw_count - finished) * seconds_per_draw
        remaining_time = timedelta(seconds=round((time.monotonic() - self._start_time) * remaining / spent))
        counts = f"{self._finished_counts.total()}/{self._draw_counts.total()}"
        self.set_progress(spent / (spent + remaining), f"{counts} draws, {remaining_time} remaining")
