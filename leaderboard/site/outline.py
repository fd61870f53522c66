"""The site's structure: which pages it has, and their paths."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ctbench.contracts.files import format_file_stem
from ctbench.leaderboard.families import Family, add_pooled_boards
from ctbench.leaderboard.labels import format_record_label
from ctbench.leaderboard.overall import OverallRanking, build_overall_rankings, list_subsets
from ctbench.leaderboard.parameter_sweeps import Sweep, find_sweeps
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.tasks import SLICES

COMPARE_PATH, CHOOSER_PATH = "compare.html", "choose.html"


@dataclass(frozen=True, eq=False)
class Outline:
    """The families, rankings, sweeps and methods in `boards`, and the links to their pages."""

    boards: Sequence[Board]

    @cached_property
    def families(self) -> list[Family]:
        boards_by_family = defaultdict(list)
        for board in add_pooled_boards(self.boards):
            boards_by_family[board.family].append(board)
        return [Family(name, boards) for name, boards in boards_by_family.items()]

    @cached_property
    def rankings(self) -> list[OverallRanking]:
        return build_overall_rankings(self.boards)

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return find_sweeps(self.boards)

    def get_sweeps(self, family: Family) -> list[Sweep]:
        """Return the sweeps on the boards of `family`."""
        return [sweep for sweep in self.sweeps if sweep.board.family == family.name]

    @cached_property
    def methods(self) -> list[str]:
        return sorted({row.method for board in self.boards for row in board.rows})

    @cached_property
    def method_labels(self) -> dict[str, str]:
        """The label of each spec, without the qualifiers that vary between boards."""
        return {row.method: format_record_label(row.first_record) for board in self.boards for row in board.rows}

    @cached_property
    def board_links(self) -> dict[str, str]:
        """The path of each board's page, by its title."""
        links: dict[str, str] = {}
        for family in self.families:
            links |= {board.title: f"tasks/{format_file_stem(board.title)}.html" for board in family.task_boards}
            if family.main_board:
                links[family.main_board.title] = get_family_path(family.name)
        return links

    @cached_property
    def method_links(self) -> dict[str, str]:
        """The path of each method's page, by each of its labels."""
        methods = {label: method for method, label in self.method_labels.items()}
        for family in self.families:
            for board in (*family.boards, *family.task_boards):
                methods |= {row.label: row.method for row in board.rows}
        for ranking in self.rankings:
            methods |= {row.label: row.method for subset in list_subsets(ranking) for row in subset.rows}
        return {label: get_method_path(method) for label, method in methods.items()}

    @cached_property
    def links(self) -> dict[str, str]:
        return self.method_links | self.board_links


def get_family_path(name: str) -> str:
    """Return the path of the page of the family `name`."""
    return f"datasets/{format_file_stem(name)}.html"


def get_method_path(method: str) -> str:
    """Return the path of the page of the spec `method`."""
    return f"methods/{format_file_stem(method)}.html"


def get_ranking_path(ranking: OverallRanking) -> str:
    """Return the path of the page of `ranking`."""
    return f"overall/{ranking.stem.removeprefix('overall-')}.html"


def build_slice_links(ranking: OverallRanking) -> dict[str, str]:
    """Return the path of each slice of `ranking`, by the slice's description."""
    return {SLICES[name].description: get_ranking_path(subset) for name, subset in ranking.slices.items()}


def build_sweep_links(sweeps: Iterable[Sweep]) -> dict[str, str]:
    """Return the location of each of `sweeps` on its family's page, by link text."""
    return {
        f"Chart of {sweep.dataset} by {sweep.parameter}": f"{get_family_path(sweep.board.family)}#{sweep.stem}"
        for sweep in sweeps
    }
