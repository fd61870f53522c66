"""The page "Which method should I use?". Every answer is computed and worded here; chooser.js only looks one up."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import inf
from typing import Any

import numpy as np

from ctbench.contracts import Booleans
from ctbench.contracts.errors import format_count, format_list
from ctbench.contracts.method import Limits
from ctbench.leaderboard import labels
from ctbench.leaderboard.chooser import (
    OUTCOME_KINDS,
    OVERLAP_THRESHOLDS,
    SIZE_TOLERANCES,
    Advice,
    Candidate,
    Chooser,
    Estimates,
    Selection,
)
from ctbench.leaderboard.default_rows import RankingWithDefaults
from ctbench.leaderboard.goals import INTERVALS, get_goal
from ctbench.leaderboard.presentation.overall_tables import build_slice_leaders_table
from ctbench.leaderboard.site.outline import Outline, build_slice_links, get_method_path
from ctbench.leaderboard.win_rates import MIN_FAMILY_COUNT
from ctbench.reporting.documents import Page, Section
from ctbench.reporting.tables import EMPTY_CELL, format_interval, format_percent, format_seconds, to_single_line

TITLE = "Which method should I use?"
LISTED_METHOD_COUNT, COMPARED_METHOD_COUNT = 5, 3
TIME_LIMITS = {"any": inf, "10 minutes": 600, "1 minute": 60, "10 seconds": 10, "1 second": 1}
OUTCOME_TITLES = {"continuous": "continuous", "binary": "binary", "zero_inflated": "a cost with zeros"}
CRITERION_TITLES = {
    "rows": "Rows", "covariates": "Covariates", "arms": "Arms", "outcome": "Outcome type", "overlap": "Overlap",
}  # fmt: skip
SIZE_DEFAULTS = {"rows": (1000, 1), "covariates": (20, 1), "arms": (2, 2)}  # the initial value and the minimum
HEADER = ("Method", "Win rate", "95% interval", "s/draw", "Overall rank")
TABLE_PLACEHOLDERS = "--data FILE --treatment COL --outcome COL --covariates COLS"
METHOD_TEXT = [
    "A draw is near your problem if it has the same outcome type and class of overlap, a like number of arms, and "
    f"rows and covariates within a factor of {SIZE_TOLERANCES['rows']} of your range. Ranges end at 2, 5, 10, 20 and "
    "so on. Overlap is 1 in a plain trial, and 0 if covariates fix the arm. A win rate is the share of the ranked "
    "rivals that a method beats on a draw, and each family weighs the same.",
    "A few similar families are weak evidence. So the advice is the method with the best win rate on all families, "
    "of those that apply and fit your time, unless the similar draws show another to be significantly better. A "
    "method that is too slow when tuned is listed at its defaults. Times are CPU seconds on those draws, not on yours.",
]


@dataclass
class ValuePool:
    """JSON values that are stored once each, and referred to by index. Most answers share most of their parts."""

    values: list[Any] = field(default_factory=list)
    indices: dict[str, int] = field(default_factory=dict)

    def add_value(self, value: Any) -> int:
        """Return the index of `value`, adding it if it is new."""
        index = self.indices.setdefault(value if isinstance(value, str) else f"\0{json.dumps(value)}", len(self.values))
        if index == len(self.values):
            self.values.append(to_single_line(value) if isinstance(value, str) else value)
        return index


def build_chooser_page(outline: Outline, limits: Mapping[str, Limits]) -> Page:
    """Return the chooser for the rankings of `outline`, given the `limits` of the installed methods by name."""
    rankings = [ranking for ranking in outline.rankings if ranking.goal != INTERVALS and ranking.ranked_rows]
    pool = ValuePool()
    goals = [_serialize_goal(Chooser(RankingWithDefaults(ranking), limits), pool) for ranking in rankings]
    if not goals:
        return Page(TITLE, [Section("", ["This needs an overall board, and so results on two or more datasets."])])
    data = {"fields": _list_fields([goal["title"] for goal in goals]), "header": HEADER, "goals": goals}
    text = "Describe your problem, to see which methods did best on the benchmark's draws that are most like it."
    sections = [Section("", [text], chooser=data | {"pool": pool.values}), Section("How it chooses", METHOD_TEXT)]
    for ranking in (ranking for ranking in rankings if len(ranking.independent_families) >= MIN_FAMILY_COUNT):
        if ranking.slices:
            table = build_slice_leaders_table(ranking)
            links = outline.method_links | build_slice_links(ranking)
            sections.append(Section(table.title, tables=[replace(table, title="")], cell_links=links))
    return Page(TITLE, sections)


def _list_fields(goal_titles: Sequence[str]) -> list[dict[str, Any]]:
    randomised, moderate = OVERLAP_THRESHOLDS
    overlap_titles = [f"randomised ({randomised} or more)", f"moderate ({moderate} to {randomised})"]
    return [
        {"name": "goal", "label": "Problem", "options": goal_titles},
        *(
            {"name": name, "label": CRITERION_TITLES[name], "value": value, "min": minimum}
            for name, (value, minimum) in SIZE_DEFAULTS.items()
        ),
        {"name": "outcome", "label": CRITERION_TITLES["outcome"], "options": list(OUTCOME_TITLES.values())},
        {"name": "overlap", "label": "Overlap", "options": [*overlap_titles, f"poor (under {moderate})"], "value": 1},
        {"name": "time", "label": "CPU time to spend", "options": list(TIME_LIMITS)},
    ]


def _serialize_goal(chooser: Chooser, pool: ValuePool) -> dict[str, Any]:
    """Return the criteria of a goal and, for each combination of their options in row-major order, its case."""
    sizes = {name: len(criterion.distances) for name, criterion in chooser.criteria.items()}
    cases, case_indices = [], dict[object, int]()
    results: dict[bytes, tuple[Estimates, dict[str, str]]] = {}
    answers: dict[object, list[int]] = {}
    for combination in product(*map(range, sizes.values())):
        options = dict(zip(sizes, combination, strict=True))
        selection = chooser.select_draws(options) or Selection(np.ones(len(chooser.families), bool), tuple(sizes))
        mask_key, excluded = np.packbits(selection.mask).tobytes(), chooser.find_inapplicable_methods(options)
        if (key := (mask_key, selection.mismatches, excluded)) not in case_indices:
            if mask_key not in results:
                results[mask_key] = chooser.estimate_results(selection.mask), _describe_draws(chooser, selection.mask)
            estimates, facts = results[mask_key]
            if excluded:
                facts = facts | {"Beyond their limits": ", ".join(sorted(excluded))}
            if (answer_key := (mask_key, excluded)) not in answers:
                answers[answer_key] = _serialize_answers(chooser, estimates, excluded, pool)
            case = {
                "match": pool.add_value(_describe_match(selection)),
                "isNear": not selection.mismatches,
                "note": pool.add_value(_describe_intervals(estimates)),
                "facts": pool.add_value([pool.add_value(fact) for fact in facts.items()]),
                "answers": answers[answer_key],
            }
            case_indices[key] = pool.add_value(case)
        cases.append(case_indices[key])
    criteria = [{"name": name, "size": size, "edges": chooser.criteria[name].edges} for name, size in sizes.items()]
    return {"title": get_goal(chooser.with_defaults.ranking.goal).title, "criteria": criteria, "cases": cases}


def _describe_match(selection: Selection) -> str:
    if not selection.mismatches:
        return "These draws are near your problem."
    traits = format_list([CRITERION_TITLES[name].lower() for name in selection.mismatches], "or")
    return (
        f"No family has draws near your problem. The nearest differ from it in {traits}, so their ranks and times may "
        "not carry over."
    )


def _describe_intervals(estimates: Estimates) -> str:
    if estimates.has_enough_families:
        return "The intervals allow for the choice of families."
    return (
        f"With fewer than {MIN_FAMILY_COUNT} independent families, the intervals allow only for the choice of draws, "
        "and say nothing of other problems."
    )


def _describe_draws(chooser: Chooser, mask: Booleans) -> dict[str, str]:
    tasks_by_family = chooser.with_defaults.ranking.tasks_by_family
    families = sorted({chooser.families[index] for index in np.flatnonzero(mask)})
    facts = {"Draws": f"{np.count_nonzero(mask):,}, from {', '.join(families)}"}
    if development := [name for name in families if tasks_by_family[name][0].board.role == labels.DEVELOPMENT]:
        facts["Development families"] = f"{', '.join(development)}. They flatter the method marked ours."
    for name, criterion in chooser.criteria.items():
        values = criterion.values[mask & ~np.isnan(criterion.values)]
        if not len(values):
            text = "not recorded, so not matched"
        elif name == "outcome":
            text = ", ".join(OUTCOME_TITLES[OUTCOME_KINDS[int(value)]] for value in np.unique(values))
        else:
            bounds = [format(value, ",.0f" if criterion.edges else ".2f") for value in (values.min(), values.max())]
            text = " to ".join(dict.fromkeys(bounds))
        facts[CRITERION_TITLES[name]] = text
    return facts


def _serialize_answers(chooser: Chooser, estimates: Estimates, excluded: frozenset[str], pool: ValuePool) -> list[int]:
    """Return the answer under each of `TIME_LIMITS`."""
    goal, answers = get_goal(chooser.with_defaults.ranking.goal), []
    rows: dict[int, int] = {}

    def serialize_row(candidate: Candidate) -> int:
        if (index := candidate.entrant_index) not in rows:
            interval = format_interval(estimates.compute_interval(index), percent=True)
            cells = [format_percent(estimates.win_rates[index]), interval, format_seconds(estimates.seconds[index])]
            rank = EMPTY_CELL if candidate.is_default else str(candidate.row.rank or EMPTY_CELL)
            link = pool.add_value([to_single_line(_format_label(candidate)), get_method_path(candidate.row.method)])
            rows[index] = pool.add_value([link, *cells, rank])
        return rows[index]

    for max_seconds in TIME_LIMITS.values():
        answer: dict[str, Any] = {"verdict": pool.add_value("No method that applies was that quick on these draws.")}
        if advice := chooser.choose_method(estimates, excluded, max_seconds):
            listed = advice.candidates[:LISTED_METHOD_COUNT]
            listed += [] if advice.leader in listed else [advice.leader]
            answer = {
                "verdict": pool.add_value(f"Start with {_format_label(advice.choice)}."),
                "reason": pool.add_value(_explain_choice(advice, estimates)),
                "rows": list(map(serialize_row, listed)),
                "chosenRow": listed.index(advice.choice),
                "commands": pool.add_value(_list_commands(advice, goal.table_options)),
            }
        answers.append(pool.add_value(answer))
    return answers


def _format_label(candidate: Candidate) -> str:
    if candidate.is_default:
        return labels.format_record_label(candidate.row.records[0], ["defaults"])
    return candidate.row.label


def _explain_choice(advice: Advice, estimates: Estimates) -> str:
    first, *others = advice.candidates
    if advice.choice != advice.leader:
        return f"On these draws it is significantly ahead of {_format_label(advice.leader)}, which is better overall."
    text = "Of the methods that apply, and kept to your time on these draws, it is the best " + (
        "on all families together." if advice.leader.row.rank else "on these draws, and none has an overall rank."
    )
    if first != advice.choice:
        evidence = "is not shown to be better" if estimates.has_enough_families else "too few families support that"
        return f"{text} {_format_label(first)} is first on these draws, but {evidence}."
    if not estimates.has_enough_families:
        return f"{text} It is first on these draws too, which are from too few families to judge its lead."
    is_ahead = all(estimates.is_ahead(first.entrant_index, other.entrant_index) for other in others)
    lead = "significantly ahead of" if is_ahead else "first too, but is not shown to be ahead of"
    return f"{text} On these draws it is {lead} all {format_count(len(others), 'other')}." if others else text


def _list_commands(advice: Advice, table_options: str) -> list[tuple[str, str]]:
    """Return the commands that compare the best methods on a user's table, and fit the chosen one, by description."""

    def format_command(name: str, candidates: Sequence[Candidate]) -> str:
        records = [candidate.row.records[0] for candidate in candidates]
        trials = max(record.settings.trials for record in records)
        is_untuned = any(candidate.is_default for candidate in candidates) or all(map(labels.is_untuned, records))
        arguments = [argument for candidate in candidates for argument in ("-m", candidate.row.method)]
        arguments += ["--trials", str(0 if is_untuned else trials)] if is_untuned or trials else []
        return to_single_line(
            " ".join(filter(None, [f"ctbench {name}", TABLE_PLACEHOLDERS, table_options, shlex.join(arguments)]))
        )

    compared = [advice.choice, *(other for other in advice.candidates if other != advice.choice)]
    return [
        ("Fit it to your table:", f"{format_command('fit', [advice.choice])} -o chosen.model"),
        (
            "Your own rows are better evidence. Compare the best there:",
            format_command("run", compared[:COMPARED_METHOD_COUNT]),
        ),
    ]
