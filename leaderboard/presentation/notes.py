"""The notes that tables share, on tuning, outdated and withheld rows, and the source paper."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ctbench.contracts import Record
from ctbench.contracts.errors import format_count
from ctbench.contracts.record import PROTOCOL
from ctbench.leaderboard.labels import format_label, get_external_versions, has_private_data, strip_parameters
from ctbench.leaderboard.ranking import Board

UNCONFOUNDEDNESS_NOTE = (
    "The estimates assume no hidden confounding: whatever affects both the treatment and the outcome is a covariate."
)
METRIC_DEFINITIONS = {
    "survival_rmse": "The conditional difference is a person's effect on restricted mean survival time (RMST), or on "
    "survival at the horizon.",
    "rmise": "The squared error of each person's dose-response curve is averaged over the range of doses.",
    "curve_error": "The average curve is the population's dose-response curve. Its root mean squared error is taken "
    "over the doses received.",
    "dose_regret": "Regret is how far the mean outcome at the chosen doses falls short of each person's best dose.",
    "complier_rmse": "Compliers are the people who take the treatment only if the instrument encourages it.",
    "complier_loss": "The complier loss estimates the effects' squared error among compliers, less that of predicting "
    "no effect, as a share of the outcome's variance. Below 0 beats predicting no effect.",
    "offer_gain": "The gain is in the mean outcome, if the instrument encourages those whom the method would treat.",
}


def describe_tuning(records: Sequence[Record]) -> str:
    """Return how the methods in `records` were tuned, naming the tuned or the untuned ones, whichever are fewer."""
    trial_counts = sorted({record.settings.trials for record in records} - {0})
    if not trial_counts:
        return "No method was tuned."
    losses = sorted({record.settings.tune_on for record in records if record.settings.tune_on})
    counts = [*map(str, trial_counts[:-1]), format_count(trial_counts[-1], "trial")]
    budget = f"{' or '.join(counts)} on {' or '.join(losses)}"
    tuned = sorted({format_label(record.method) for record in records if record.settings.trials})
    untuned = sorted({format_label(record.method) for record in records if not record.settings.trials})
    if not untuned:
        return f"Every method was tuned, with {budget}."
    if tuned_and_untuned := sorted(set(tuned) & set(untuned)):
        only_untuned = [method for method in untuned if method not in tuned]
        suffix = f" Untuned: {', '.join(only_untuned)}." if only_untuned else ""
        return f"Tuned with {budget}. Run both tuned and untuned: {', '.join(tuned_and_untuned)}.{suffix}"
    if len(tuned) < len(untuned):
        return f"Tuned with {budget}: {', '.join(tuned)}. The others are untuned."
    return f"Untuned: {', '.join(untuned)}. The others are tuned with {budget}."


def get_treatment_noun(board: Board) -> str:
    """Return "dose" if the draws of `board` have sizes but no number of arms among their traits, and else "arm"."""
    return "dose" if any("rows" in traits and "arms" not in traits for traits in board.traits_by_draw) else "arm"


def describe_paper_scores(dataset: str) -> str:
    """Return the note that explains the source paper's scores on `dataset`."""
    note = "Paper is the figure printed in the Deep-Treat paper (Atan, Jordon and van der Schaar, 2018)."
    if has_private_data(dataset):
        family = strip_parameters(dataset)
        note += f" On {family} it is from a private table that we only simulate, so the two do not compare."
    return note


def get_paper_header(dataset: str) -> str:
    """Return the column title for the source paper's scores on `dataset`."""
    return "Paper (private data)" if has_private_data(dataset) else "Paper"


def describe_outdated(records: Sequence[Record]) -> list[str]:
    """Return notes on those `records` that are published and outdated, or stored under an earlier protocol."""
    notes = []
    if reasons := sorted(
        {part for record in records if record.outdated_reason for part in record.outdated_reason.split(" and ")}
    ):
        subject = "Every row is" if all(record.outdated_reason for record in records) else "Some published rows are"
        notes.append(f"{subject} outdated ({', or '.join(reasons)}), and due to be made again.")
    methods_by_protocol = defaultdict(set)
    for record in records:
        if record.settings.protocol != PROTOCOL and not record.outdated_reason:
            methods_by_protocol[record.settings.protocol].add(format_label(record.method))
    for protocol, methods in sorted(methods_by_protocol.items()):
        notes.append(f"Run under protocol {protocol}, not today's {PROTOCOL}: {', '.join(sorted(methods))}.")
    return notes


def describe_external(records: Sequence[Record]) -> list[str]:
    """Return one note with the versions of the outside software behind `records`, or none if there is none."""
    records_by_method = defaultdict(list)
    for record in records:
        records_by_method[record.method].append(record)
    versions = {method: get_external_versions(records_by_method[method]) for method in sorted(records_by_method)}
    listing = "; ".join(f"{method} with {text}" for method, text in versions.items() if text)
    return [f"External software, run in its own environment: {listing}."] if listing else []


def describe_withheld(reasons: Mapping[str, str | None]) -> list[str]:
    """Return one note per distinct reason in `reasons`, which maps a row's label to why it is withheld, or to None."""
    labels_by_reason = defaultdict(list)
    for label, reason in reasons.items():
        if reason:
            labels_by_reason[reason].append(label)
    return [f"Withheld for {', '.join(labels)} ({reason})." for reason, labels in labels_by_reason.items()]
