"""Parameter sweeps: the scores along one parameter of a dataset or of a method."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ctbench.contracts.files import format_file_stem
from ctbench.contracts.parameters import ParameterValue, format_spec_value
from ctbench.leaderboard.grouping import remove_parameter
from ctbench.leaderboard.labels import format_label, is_featured, strip_parameters
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.rows import BoardRow
from ctbench.problems import METRICS

type Curve = dict[ParameterValue, BoardRow]  # by the parameter's value
MAX_PLOTTED_CURVES = 7


@dataclass(frozen=True, eq=False)
class Sweep:
    """The scores along one parameter.

    Attributes:
        dataset: The dataset's spec without the swept parameter, or the board's title for a method's parameter.
        parameter: The parameter's name.
        values: Its values, in order.
        curves: By label, the methods that are ranked at two or more values.
        boards: One board per value for a dataset's parameter, and a single board for a method's.
        is_dataset_parameter: Whether the parameter is the dataset's.
    """

    dataset: str
    parameter: str
    values: list[ParameterValue]
    curves: dict[str, Curve]
    boards: Sequence[Board]
    is_dataset_parameter: bool

    @property
    def board(self) -> Board:
        """A board that represents the sweep's family and metric."""
        return self.boards[0]

    @property
    def plotted_curves(self) -> dict[str, Curve]:
        """As many curves as a chart can show: those that lead at some value, then the featured, then the best."""

        def get_priority(label: str) -> tuple[bool, bool, float]:
            rows = self.curves[label].values()
            ranks = [row.rank or 0 for row in rows]
            return min(ranks) > 1, not any(is_featured(row.method) for row in rows), fmean(ranks)

        labels = sorted(self.curves, key=get_priority)[:MAX_PLOTTED_CURVES]
        return {label: self.curves[label] for label in sorted(labels)}

    @property
    def title(self) -> str:
        return f"{self.dataset}: {METRICS[self.board.metric].title} against {self.parameter}"

    @property
    def stem(self) -> str:
        """The stem of its file names. It marks a method's parameter, which may have the name of a dataset's."""
        prefix = "" if self.is_dataset_parameter else "methods-"
        return f"{format_file_stem(self.dataset)}-by-{prefix}{format_file_stem(self.parameter)}"


def find_sweeps(boards: Sequence[Board]) -> list[Sweep]:
    """Return the sweeps in `boards`: first those of dataset parameters, then those of method parameters."""
    sweeps = list(_find_dataset_sweeps([board for board in boards if not board.group.is_development]))
    sweeps += [sweep for board in boards for sweep in _find_method_sweeps(board)]
    return [sweep for sweep in sweeps if sweep.curves]


def _find_dataset_sweeps(boards: Sequence[Board]) -> Iterator[Sweep]:
    """Yield a sweep for each set of boards of one dataset that differ in exactly one parameter."""
    candidates: dict[tuple[str, ...], dict[ParameterValue, Board]] = defaultdict(dict)
    for board in boards:
        for parameter, value in board.first_record.dataset_params.items():
            if parameter != "design" or not (board.is_real_data or len(board.designs) > 1):
                candidates[remove_parameter(board.dataset, parameter), parameter, board.metric][value] = board
    for (dataset, parameter, _), boards_by_value in candidates.items():
        curves: dict[str, Curve] = defaultdict(dict)
        for value, board in boards_by_value.items():
            for row in board.mean_board.ranked_rows:
                curves[format_label(row.method)].setdefault(value, row)
        values, swept_boards = list(boards_by_value), list(boards_by_value.values())
        yield Sweep(dataset, parameter, values, _drop_single_points(curves), swept_boards, is_dataset_parameter=True)


def _find_method_sweeps(board: Board) -> Iterator[Sweep]:
    """Yield a sweep for each parameter that a spec on `board` sets. A spec omits a default that is not tuned."""
    specs = [row.method for row in board.ranked_rows]
    explicit_parameters = {(strip_parameters(spec), name) for spec in specs for name in _list_parameters(spec)}
    for parameter in sorted({name for _, name in explicit_parameters}):
        curves: dict[str, Curve] = defaultdict(dict)
        for row in board.mean_board.ranked_rows:
            spec, row_values = row.method, {record.params.get(parameter) for record in row.successes}
            if (strip_parameters(spec), parameter) in explicit_parameters and len(row_values) == 1:
                curve, value = curves[format_label(remove_parameter(spec, parameter))], row_values.pop()
                if parameter in _list_parameters(spec) or value not in curve:
                    curve[value] = row
        curves = _drop_single_points(curves)
        values = sorted({value for curve in curves.values() for value in curve}, key=_get_value_sort_key)
        curves = {label: {value: curve[value] for value in values if value in curve} for label, curve in curves.items()}
        yield Sweep(board.title, parameter, values, curves, [board], is_dataset_parameter=False)


def _list_parameters(spec: str) -> list[str]:
    return [part.partition("=")[0] for part in spec.split(":")[1:]]


def _drop_single_points(curves: dict[str, Curve]) -> dict[str, Curve]:
    return {label: curve for label, curve in sorted(curves.items()) if len(curve) > 1}


def _get_value_sort_key(value: ParameterValue) -> tuple[float, str]:
    """Order numbers by value, before other values by name."""
    return (value, "") if isinstance(value, int | float) else (float("inf"), format_spec_value(value))
