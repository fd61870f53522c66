"""What a document needs of the report on one outcome, in any problem setting."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ctbench.analysis.report.formatting import Formatter, ReportSection
from ctbench.analysis.study_result import StudyResult


class Report[R: StudyResult = Any](ABC):
    """The text and figures of one result.

    Attributes:
        estimator: The short name of the main estimator, for the JSON.
        figure_captions: For each name that `Analysis.plot` takes, the start of that figure's caption.
        table_paths: For each name that `Analysis.to_frame` takes, the keys that lead to its rows in the JSON.
        recommendation: What a fitted model recommends, such as "an arm".
        result: The estimates.
        formatter: Formats them.
    """

    estimator: ClassVar[str]
    figure_captions: ClassVar[Mapping[str, str]]
    table_paths: ClassVar[Mapping[str, tuple[str, ...]]]
    recommendation: ClassVar[str] = "an arm"

    def __init__(self, result: R) -> None:
        self.result, self.formatter = result, Formatter(result)

    @property
    @abstractmethod
    def test_labels(self) -> Sequence[str]:
        """The name in a sentence of each of `result.tested_effects`."""

    @abstractmethod
    def describe_tests(self) -> str:
        """Return a clause that says what `result.tested_effects` are, such as "Effects are against placebo"."""

    @abstractmethod
    def summarize(self, adjusted_verdict: str) -> list[str]:
        """Return the paragraphs of "In short", for readers with no statistics.

        Args:
            adjusted_verdict: With several outcomes, a sentence to put after the main finding. Otherwise it is empty.
        """

    @abstractmethod
    def build_sections(self) -> list[ReportSection]:
        """Return the sections that hold the estimates."""

    @abstractmethod
    def collect_warnings(self) -> list[str]:
        """Return the warnings, each a paragraph."""

    @abstractmethod
    def describe_estimator(self) -> list[str]:
        """Return the opening sentences of the methods paragraph: the estimand, the estimator and its assumptions."""

    @abstractmethod
    def describe_inference(self, units: str, methods: str) -> list[str]:
        """Return the methods paragraph's sentences on confidence intervals and on personalizing.

        Args:
            units: The independent units, such as "rows" or "40 clusters".
            methods: The methods that tried to personalize, as a list in words.
        """

    @abstractmethod
    def serialize(self) -> dict[str, Any]:
        """Return the result as JSON values, without the key `methods`."""

    @abstractmethod
    def list_test_entries(self, content: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the object in `content`, which `serialize` returned, of each of `result.tested_effects`."""
