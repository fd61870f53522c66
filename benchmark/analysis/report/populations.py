"""The words for the population that a figure describes."""

from ctbench.analysis.report.formatting import Formatter


def name_population(formatter: Formatter) -> str:
    """Return a noun phrase for the target population of `formatter.result`."""
    estimand, arms = formatter.result.estimand, formatter.arms
    if estimand == "att":
        return f"the rows that got {arms[1] if len(arms) == 2 else f'any arm but {formatter.control}'}"
    return "the overlap population" if estimand == "overlap" else "all rows"


def define_population(formatter: Formatter) -> str:
    """Return a sentence that says who the overlap population is, or "" for another target of `formatter.result`."""
    if formatter.result.estimand != "overlap":
        return ""
    return (
        "The overlap population counts each row by how likely rows like it were to get "
        f"{'either' if len(formatter.arms) == 2 else 'every'} arm, so rows whose arm was almost certain hardly count."
    )


def describe_scope(formatter: Formatter) -> str:
    """Return sentences on which figures describe which population, or "" if all of them describe all rows."""
    if formatter.result.estimand == "ate":
        return ""
    return (
        "Means, effects, effects within groups, balance and sensitivity describe "
        f"{name_population(formatter)}. Personalising, the fifths, rules and budgets describe all rows."
    )
