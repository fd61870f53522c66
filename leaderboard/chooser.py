"""The method chooser: which methods were best on the draws that most resemble a described problem.

A problem is described by one option of each criterion, such as a range of row counts, so the site can hold every
answer. The recommendation is the overall leader unless the similar draws show another method to be better.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ctbench.contracts import Booleans, Floats, Integers
from ctbench.contracts.method import Limits
from ctbench.contracts.sample import OutcomeKind
from ctbench.leaderboard import labels
from ctbench.leaderboard.default_rows import RankingWithDefaults
from ctbench.leaderboard.family_weights import MIN_DRAW_COUNT
from ctbench.leaderboard.goals import get_goal
from ctbench.leaderboard.inference import ALPHA, Interval, PairedDifferences, compare_scores, compute_t_interval
from ctbench.leaderboard.outcome_traits import read_outcome_kind
from ctbench.leaderboard.overall_rows import RankingRow
from ctbench.leaderboard.score_matrix import compute_nanmean, divide_or_nan
from ctbench.leaderboard.win_rates import MIN_FAMILY_COUNT
from ctbench.registry.discovery import REFERENCE_METHODS

OUTCOME_KINDS: tuple[OutcomeKind, ...] = ("continuous", "binary", "zero_inflated")
OVERLAP_THRESHOLDS = (0.9, 0.5)  # the least overlap of the options "randomised" and "moderate"; below is "poor"
SIZE_TOLERANCES = {"rows": 1.5, "covariates": 1.5, "arms": 1.0}  # the factor by which a near draw may exceed a range
MISMATCH_RATIO = 3  # a size that is this far beyond the tolerance counts as much as another kind of outcome
UNKNOWN_DISTANCE = 0.5  # of a draw that lacks a trait which other draws have
FAR_DISTANCE_MARGIN = 0.25  # if no draw is near, those within this distance of the nearest are used
MIN_COVERAGE = 0.8  # the weighted share of the selected draws that a method must have run
MAX_SIZE = 10**12  # stands for the upper end of the last range


@dataclass(frozen=True, eq=False)
class Criterion:
    """One trait on which draws are matched.

    Attributes:
        values: Each draw's value (draws), or NaN. For the outcome it is an index of `OUTCOME_KINDS`.
        distances: Of shape (options, draws). It is 0 where a draw is near an option, and if no draw has the trait.
        edges: For a size, the inclusive upper end of each option's range.
    """

    values: Floats
    distances: Floats
    edges: Sequence[int] = ()


class Selection(NamedTuple):
    """The draws that an answer rests on (`mask`), and the criteria on which some of them are not near."""

    mask: Booleans
    mismatches: tuple[str, ...]


class Candidate(NamedTuple):
    """A method's `row` in the overall ranking, its `index` in the arrays, and whether that is its default entrant."""

    row: RankingRow
    entrant_index: int
    is_default: bool


@dataclass(frozen=True, eq=False)
class Estimates:
    """Every entrant's results on some draws. Each independent family has the same weight.

    Attributes:
        family_rates: Of shape (entrants, families), the win rate on each family's draws, or NaN.
        seconds: The mean CPU time per draw (entrants).
        coverage: The weighted share of the draws that each entrant ran.
        effective_draw_count: Kish's effective number of draws under the weights.
    """

    family_rates: Floats
    seconds: Floats
    coverage: Floats
    effective_draw_count: float

    @cached_property
    def win_rates(self) -> Floats:
        return compute_nanmean(self.family_rates, axis=1)

    @property
    def has_enough_families(self) -> bool:
        return len(self.family_rates.T) >= MIN_FAMILY_COUNT

    def compute_interval(self, index: int) -> Interval:
        """Return the 95% interval of a win rate: Student's over families or, with too few, Wilson's over draws."""
        rates, mean = self.family_rates[index], self.win_rates[index]
        if self.has_enough_families:
            low, high = compute_t_interval(rates[~np.isnan(rates)])
        else:
            ratio = ndtri(1 - ALPHA / 2) ** 2 / (self.effective_draw_count * self.coverage[index])
            margin = np.sqrt(ratio * mean * (1 - mean) + ratio**2 / 4)
            low, high = (mean + ratio / 2 - margin) / (1 + ratio), (mean + ratio / 2 + margin) / (1 + ratio)
        return max(0.0, float(low)), min(1.0, float(high))

    def is_ahead(self, first: int, second: int) -> bool:
        """Return whether entrant `first` has a significantly higher win rate than `second`, over enough families."""
        shared_count = np.count_nonzero(~np.isnan(self.family_rates[first] + self.family_rates[second]))
        return bool(shared_count >= MIN_FAMILY_COUNT and self._differences.lower_bounds[first, second] > 0)

    @cached_property
    def _differences(self) -> PairedDifferences:
        return compare_scores(self.family_rates)


class Advice(NamedTuple):
    """The `candidates` that apply, best first on the selected draws, the overall `leader` of them, and the `choice`."""

    candidates: list[Candidate]
    leader: Candidate
    choice: Candidate


@dataclass(frozen=True, eq=False)
class Chooser:
    """The chooser of one goal. Its arrays' last axis runs over the draws of all voting tasks.

    Attributes:
        with_defaults: The full overall ranking, with each method's defaults.
        limits: The limits of each method, by plugin name. A method that is absent has none.
    """

    with_defaults: RankingWithDefaults
    limits: Mapping[str, Limits] = field(default_factory=dict)

    @cached_property
    def families(self) -> list[str]:
        """The family of each draw."""
        return [task.board.family for task in self.with_defaults.weights.tasks for _ in task.columns]

    @cached_property
    def family_indices(self) -> Integers:
        """The index of each draw's independent family."""
        groups = self.with_defaults.ranking.independent_families
        indices = {family: index for index, group in enumerate(groups) for family in group}
        return np.array([indices[family] for family in self.families])

    @cached_property
    def draw_win_rates(self) -> Floats:
        """Of shape (entrants, draws): the share of the other ranked methods that an entrant beats on a draw, or NaN."""
        columns = []
        for task in self.with_defaults.weights.tasks:
            indices = np.array(task.entrant_indices)
            is_rival = self.with_defaults.win_rates.is_ranked[indices] & (indices != indices[:, None])
            indicators = np.where(is_rival[:, :, None], task.board.win_indicators[:, :, task.columns], np.nan)
            columns.append(task.index_by_entrant(compute_nanmean(indicators, axis=1)))
        return np.concatenate(columns, axis=1)

    @cached_property
    def draw_seconds(self) -> Floats:
        """Of shape (entrants, draws): the CPU times, or NaN."""
        tasks = self.with_defaults.weights.tasks
        return np.concatenate([task.index_by_entrant(task.board.seconds[:, task.columns]) for task in tasks], axis=1)

    @cached_property
    def criteria(self) -> dict[str, Criterion]:
        """The criteria of this goal, by name."""
        ranking = self.with_defaults.ranking
        traits = [task.board.traits_by_draw[column] for task in ranking.voting_tasks for column in task.columns]
        maxima = {
            "rows": [limits.max_rows for limits in self.limits.values()],
            "arms": [limits.max_arms for limits in self.limits.values()],
        }
        criteria = {}
        for name in get_goal(ranking.goal).criteria:
            if name == "outcome":
                kinds = map(read_outcome_kind, traits)
                values = np.array([OUTCOME_KINDS.index(kind) if kind else np.nan for kind in kinds])
                criteria[name] = _build_criterion(values, np.arange(len(OUTCOME_KINDS))[:, None] != values)
                continue
            values = np.array([draw_traits.get(name, np.nan) for draw_traits in traits], float)
            if name == "overlap":
                options = np.arange(len(OVERLAP_THRESHOLDS) + 1)[:, None]
                criteria[name] = _build_criterion(values, np.abs(options - classify_overlap(values)))
            else:
                criteria[name] = _build_size_criterion(values, SIZE_TOLERANCES[name], maxima.get(name, []))
        return criteria

    def select_draws(self, options: Mapping[str, int], held_out_family: int | None = None) -> Selection | None:
        """Return the draws that are near a problem or, if none is, the nearest.

        A family takes part only if it has `MIN_DRAW_COUNT` such draws. The result is None if no family has so many.

        Args:
            options: The index of the problem's option for each criterion.
            held_out_family: The index of an independent family to leave out.
        """
        distances = {name: criterion.distances[options[name]] for name, criterion in self.criteria.items()}
        total = np.where(self.family_indices == held_out_family, np.inf, sum(distances.values()))
        sorted_distances = np.sort(np.append(total, np.inf)[self._draws_by_family], axis=1)
        family_distances = sorted_distances[:, MIN_DRAW_COUNT - 1]
        if (min_distance := family_distances.min()) == np.inf:
            return None
        max_distance = min_distance and min_distance + FAR_DISTANCE_MARGIN
        mask = (total <= max_distance) & (family_distances <= max_distance)[self.family_indices]
        return Selection(mask, tuple(name for name, values in distances.items() if values[mask].any()))

    def estimate_results(self, mask: Booleans) -> Estimates:
        """Return the results on the draws in `mask`."""
        families = self.family_indices[mask]
        membership = (families[:, None] == np.unique(families)).astype(float)  # (draws, families)

        def average_each_family(values: Floats) -> Floats:
            return divide_or_nan(np.nan_to_num(values) @ membership, ~np.isnan(values) @ membership)

        win_rates, weights = self.draw_win_rates[:, mask], (membership / membership.sum(axis=0)).mean(axis=1)
        seconds = compute_nanmean(average_each_family(self.draw_seconds[:, mask]), axis=1)
        coverage = ~np.isnan(win_rates) @ weights
        return Estimates(average_each_family(win_rates), seconds, coverage, 1 / float(weights @ weights))

    def find_inapplicable_methods(self, options: Mapping[str, int]) -> frozenset[str]:
        """Return the names of the methods whose limits exclude a problem with these `options`."""
        arm_count = self.criteria["arms"].edges[options["arms"]] if "arms" in self.criteria else 2
        row_count = self.criteria["rows"].edges[options["rows"]]
        shape = arm_count, row_count, OUTCOME_KINDS[options.get("outcome", 0)]
        return frozenset(name for name, limits in self._restrictive_limits.items() if limits.get_skip_reason(*shape))

    def choose_method(
        self,
        estimates: Estimates,
        inapplicable_methods: frozenset[str],
        max_seconds: float,
        held_out_family: int | None = None,
    ) -> Advice | None:
        """Return the advice from `estimates`, or None if no method applies and fits the time.

        Args:
            estimates: The results on the selected draws.
            inapplicable_methods: The names of the methods to leave out.
            max_seconds: The largest mean CPU time per draw. A method that exceeds it may enter at its defaults.
            held_out_family: The index of an independent family to leave out of the overall win rates.
        """
        is_feasible = ((estimates.coverage >= MIN_COVERAGE) & (estimates.seconds <= max_seconds)).tolist()
        candidates = []
        for name, variants in self._variants:
            if name not in inapplicable_methods:
                candidates += [variant for variant in variants if is_feasible[variant.entrant_index]][:1]
        if not candidates:
            return None
        candidates.sort(key=lambda candidate: -round(estimates.win_rates.item(candidate.entrant_index), 9))

        overall = self.with_defaults.win_rates
        rates = overall.rates if held_out_family is None else overall.rates_without_each_family[held_out_family]
        ranked = [candidate for candidate in candidates if candidate.row.rank]
        leader = max(ranked, key=lambda candidate: rates.item(candidate.entrant_index), default=candidates[0])
        is_leader_beaten = estimates.is_ahead(candidates[0].entrant_index, leader.entrant_index)
        return Advice(candidates, leader, candidates[0] if is_leader_beaten else leader)

    def get_draw_options(self, draw_index: int) -> dict[str, int]:
        """Return the options that describe the draw at `draw_index`. An unknown trait gets the first option."""
        options = {}
        for name, criterion in self.criteria.items():
            value = criterion.values[draw_index]
            if criterion.edges:
                options[name] = int(np.searchsorted(criterion.edges, np.nan_to_num(value)))
            else:
                options[name] = int(classify_overlap(value) if name == "overlap" else np.nan_to_num(value))
        return options

    @cached_property
    def _draws_by_family(self) -> Integers:
        """Of shape (families, at least `MIN_DRAW_COUNT`): the indices of each family's draws, padded with −1."""
        counts = np.bincount(self.family_indices)
        indices = np.full((len(counts), max(MIN_DRAW_COUNT, int(counts.max()))), -1)
        for family, count in enumerate(counts):
            indices[family, :count] = np.flatnonzero(self.family_indices == family)
        return indices

    @cached_property
    def _restrictive_limits(self) -> dict[str, Limits]:
        names = {name for name, _ in self._variants}
        return {name: limits for name, limits in self.limits.items() if name in names and limits != Limits()}

    @cached_property
    def _variants(self) -> list[tuple[str, tuple[Candidate, Candidate]]]:
        """The plugin name of each method that a user can fit, with its tuned and its default candidate."""
        return [
            (
                labels.strip_parameters(row.method),
                (Candidate(row, row.index, False), Candidate(row, row.index + self.with_defaults.offset, True)),
            )
            for row in self.with_defaults.ranking.rows
            if not (labels.is_reference(row.method) or row.method in REFERENCE_METHODS)
        ]


def classify_overlap(overlap: Floats) -> Integers:
    """Return the option of each value of `overlap`: 0 for randomised, 1 for moderate and 2 for poor."""
    return np.asarray(np.sum([overlap < threshold for threshold in OVERLAP_THRESHOLDS], axis=0))


def _build_criterion(values: Floats, distances: Floats | Integers | Booleans, edges: Sequence[int] = ()) -> Criterion:
    is_unknown = np.isnan(values)
    return Criterion(values, np.where(is_unknown, 0.0 if is_unknown.all() else UNKNOWN_DISTANCE, distances), edges)


def _build_size_criterion(values: Floats, tolerance: float, maxima: Sequence[int | None]) -> Criterion:
    """Divide a size into ranges that end at 2, 5, 10, 20 and so on, and at the methods' `maxima`.

    The last range is unbounded, and starts so far above `values` that no draw is near it.
    """
    series = [factor * 10**exponent for exponent in range(10) for factor in (2, 5, 10)]
    last_edge = next(edge for edge in series if edge >= tolerance * np.nanmax(values, initial=1))
    edges = sorted({*(edge for edge in series if edge <= last_edge), *filter(None, maxima), MAX_SIZE})
    lows, highs = np.array([(low + 1, high) for low, high in pairwise([0, *edges])], float).T[:, :, None]
    ratios = np.maximum(lows / np.maximum(values, 1), values / highs) / tolerance
    return _build_criterion(values, np.log(np.maximum(ratios, 1)) / np.log(MISMATCH_RATIO), edges)


def evaluate_choices(chooser: Chooser, max_seconds: float = np.inf) -> dict[str, Floats]:
    """Cross-validate `chooser` by leaving out one independent family at a time.

    Each held-out draw is described to the chooser, and the named method is scored by its win rate on that draw.

    Args:
        chooser: The chooser.
        max_seconds: The time limit of every query.

    Returns:
        The mean win rate on each family (families) of three rules: "choice", the chooser's recommendation; "leader",
        the overall leader of the methods that apply; and "nearest", the first method on the selected draws.
    """
    scores = np.full((3, len(chooser.families)), np.nan)
    advice_by_query: dict[tuple[int, ...], Advice | None] = {}
    for draw_index, family in enumerate(chooser.family_indices.tolist()):
        options = chooser.get_draw_options(draw_index)
        if (key := (family, *options.values())) not in advice_by_query:
            advice_by_query[key] = None
            if selection := chooser.select_draws(options, family):
                estimates, excluded = (
                    chooser.estimate_results(selection.mask),
                    chooser.find_inapplicable_methods(options),
                )
                advice_by_query[key] = chooser.choose_method(estimates, excluded, max_seconds, family)
        if advice := advice_by_query[key]:
            indices = [candidate.entrant_index for candidate in (advice.choice, advice.leader, advice.candidates[0])]
            scores[:, draw_index] = chooser.draw_win_rates[indices, draw_index]
    scores[:, np.isnan(scores).any(axis=0)] = np.nan  # the rules are compared on the same draws
    families = np.unique(chooser.family_indices)
    means = np.array([compute_nanmean(scores[:, chooser.family_indices == family], axis=1) for family in families])
    return dict(zip(("choice", "leader", "nearest"), means.T, strict=True))
