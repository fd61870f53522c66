"""The goals of the overall rankings: which boards each one combines, and how pages describe it."""

from dataclasses import dataclass
from functools import cache

from ctbench.problems import METRICS, PROBLEMS

EFFECTS, POLICIES, INTERVALS = "effects", "policies", "intervals"
GOALS_BY_PREDICTION = {"effects": EFFECTS, "policy": POLICIES, "intervals": INTERVALS}


@dataclass(frozen=True)
class RankingGoal:
    """The description of one overall ranking.

    Attributes:
        title: Its heading.
        subject: Its name within a sentence.
        description: What its methods predict, and how that is scored.
        secondary_metrics: The keys of further metrics to rank by, besides those that its setting defines.
        criteria: The traits that the method chooser matches.
        assigned_variable: What the trait `overlap` describes the assignment of.
        table_options: The options of `fit` and `run --data` that select this kind of problem.
    """

    title: str
    subject: str
    description: str = ""
    secondary_metrics: tuple[str, ...] = ()
    criteria: tuple[str, ...] = ("rows", "covariates", "arms", "outcome", "overlap")
    assigned_variable: str = "arm"
    table_options: str = ""


GOALS = {
    EFFECTS: RankingGoal(
        "Estimating effects",
        "effects",
        "A method predicts how much each person would gain from a treatment. It is scored by root PEHE where a "
        "simulation gives the true effects, and by Q on real experiments.",
        ("ate_error", "calibration_error", "rate", "regret"),
    ),
    POLICIES: RankingGoal(
        "Choosing treatments",
        "policies",
        "A method recommends a treatment for each person. It is scored by regret or accuracy where the best treatment "
        "is known, and by the doubly robust value on real data.",
        ("regret", "accuracy"),
        table_options="--goal policy",
    ),
    INTERVALS: RankingGoal(
        "Methods' own intervals",
        "methods' own 95% intervals",
        "A method gives a 95% interval for each person's effect. It is scored by the interval score: the width, plus "
        "40 times the distance by which the true effect lies outside.",
        ("ate_interval_score",),
    ),
    "survival": RankingGoal(
        "Censored survival",
        "survival",
        "The outcome is a time to an event, which is censored for some people. A method predicts each person's effect "
        "on the restricted mean survival time (RMST), or on the probability of surviving to a horizon. It is scored "
        "by the root mean squared error of that effect. General effect methods take part through pseudo-outcomes.",
        criteria=("rows", "covariates", "arms", "overlap"),
        table_options="--event COL --horizon T",
    ),
    "doses": RankingGoal(
        "Continuous doses",
        "doses",
        "The treatment is a continuous dose or price. A method predicts each person's outcome at every dose of a "
        "grid. It is scored by the root mean integrated squared error of those curves. Some families score "
        "the error of the average curve instead, or the regret of the dose that it chooses.",
        criteria=("rows", "covariates", "outcome"),
        assigned_variable="dose",
        table_options="--dose",
    ),
    "instruments": RankingGoal(
        "Instruments",
        "instruments",
        "The treatment has hidden confounders, but an instrument, such as a randomised offer, changes who takes it. A "
        "method predicts each person's effect among the compliers, and is scored by the root mean squared error of "
        "that effect. Methods that ignore the instrument show the bias of doing so.",
        criteria=("rows", "covariates", "outcome"),
        assigned_variable="instrument",
        table_options="--instrument COL",
    ),
}


def get_goal(key: str) -> RankingGoal:
    """Return the description of the goal `key`. A setting that is not in `GOALS` is described by its key alone."""
    return GOALS.get(key) or RankingGoal(key.capitalize(), key)


def list_setting_goals() -> list[str]:
    """Return the goals of the settings beyond discrete arms, in display order."""
    keys = [*GOALS, *filter(None, (metric.setting_ranking for metric in METRICS.values()))]
    return [key for key in dict.fromkeys(keys) if key not in GOALS_BY_PREDICTION.values()]


@cache
def find_setting(metric: str) -> str | None:
    """Return the goal of the problem setting that first defines `metric`, or None if that is discrete arms."""
    problem = next(problem for problem in PROBLEMS if metric in problem.metrics)
    return next((other.setting_ranking for other in problem.metrics.values() if other.setting_ranking), None)


def list_secondary_metrics(goal: str) -> list[str]:
    """Return the keys of the metrics under which the ranking of `goal` may be repeated."""
    keys = [key for key, metric in METRICS.items() if metric.required_prediction != "intervals"]
    return [*(key for key in keys if find_setting(key) == goal), *get_goal(goal).secondary_metrics]
