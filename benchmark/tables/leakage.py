"""Detect covariates that may have been measured after treatment. Adjusting for one can mask or create an effect."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctbench.contracts import Booleans, Floats, Integers
from ctbench.contracts.errors import MissingOptionsError
from ctbench.tables.arms import compute_chi_square
from ctbench.tables.dose_grid import MIN_MASS_SHARE, assign_dose_strata, format_dose
from ctbench.tables.options import ALL_COLUMNS
from ctbench.tables.raw_table import has_word
from ctbench.tables.treatment import Treatment

POST_TREATMENT_WORDS = (
    r"after|post\w*|follow|followup|fu|final|end|endline|later|outcome|response|responded|result|discharged?|"
    r"conver(sion|ted)|clicked|opened|visited|died|death|dead|event|cens\w*|relapsed?|dropout|adheren\w+|complian\w+"
)
BASELINE_WORDS = r"base|baseline|bl|pre|prior|before|previous|prev|past|history|last"
IMBALANCE_REASON = "it differs by {0}, unlike most columns, so it is a cause of the {0} or else a result"
MAX_TESTED_ROWS = 50_000
MAX_BINS = 20  # a numeric column with more distinct values is binned by quantile
MIN_EXPECTED_COUNT = 20  # of rows under independence, for an empty cell of a contingency table to be evidence
MIN_RANK_R_SQUARED = 0.98  # for one column to determine the outcome
MIN_LINEAR_R_SQUARED = 0.9999  # for the outcome to be a linear combination of columns
MAX_CHANGE_RATIO = 0.02  # of a column's changes along the doses to their number by chance, for the dose to determine it
IMBALANCE_Z_SCORE = 5.0


@dataclass(frozen=True)
class LeakageWarning:
    """Evidence that a covariate was measured after treatment.

    Attributes:
        reason: The evidence, as a clause for the user.
        is_blocking: Whether the covariate reveals the outcome or the arm. That is an error unless the user lists it.
        is_likely: False if the only evidence is imbalance between the arms, which a confounder also shows.
    """

    reason: str
    is_blocking: bool = False
    is_likely: bool = True


def detect_leakage(
    covariates: pd.DataFrame, treatment: Treatment, outcomes: Mapping[str, Floats], rows: Integers
) -> dict[str, LeakageWarning]:
    """Return the evidence of leakage for each covariate that shows any.

    Args:
        covariates: The typed covariates.
        treatment: The treatment of each row.
        outcomes: The outcome, and the event indicator if there is one, by column name. Each has shape (n,).
        rows: The indices of the rows to test, of which at most `MAX_TESTED_ROWS` are sampled.
    """
    rows = np.random.default_rng(0).permutation(rows)[:MAX_TESTED_ROWS]
    covariates, treatment = covariates.iloc[rows], treatment.take(rows)
    outcomes = {name: y[rows] for name, y in outcomes.items() if np.ptp(y[rows]) > 0}
    bins = {name: _assign_bins(values) for name, values in covariates.items()}
    strata = treatment.assignment if treatment.dose is None else assign_dose_strata(treatment.dose)
    imbalance = LeakageWarning(IMBALANCE_REASON.format(treatment.assignment_noun), is_likely=False)
    leaks, partitions = dict.fromkeys(_find_imbalanced_covariates(bins, strata), imbalance), _list_partitions(treatment)
    for name, values in covariates.items():
        if has_word(name, POST_TREATMENT_WORDS) and not has_word(name, BASELINE_WORDS):
            leaks[name] = LeakageWarning("its name suggests a later measurement")
        mode_masks = _find_mode_masks(values, bins[name])
        for codes, reasons in partitions:
            if leak := _detect_treatment_leakage(mode_masks, codes, reasons):
                leaks[name] = leak
        if treatment.dose is not None and (
            reason := _detect_dose_leakage(values, bins[name], treatment.dose, outcomes)
        ):
            leaks[name] = LeakageWarning(reason, is_blocking=True)
        for outcome, y in outcomes.items():
            if reason := _detect_outcome_leakage(mode_masks, bins[name], y, outcome):
                leaks[name] = LeakageWarning(reason, is_blocking=True)
    for outcome, y in outcomes.items():
        remaining_names = [name for name in covariates if not (name in leaks and leaks[name].is_blocking)]
        leaks |= _detect_component_leakage(_find_linear_components(covariates[remaining_names], y), outcome)
    return leaks


def build_covariate_prompt(
    table_name: str, names: Sequence[str], leaks: Mapping[str, LeakageWarning]
) -> MissingOptionsError:
    """Return the error for a command that has neither `--covariates` nor `--exclude`.

    Args:
        table_name: The table's name in messages.
        names: The usable columns, which the error lists.
        leaks: The result of `detect_leakage`.
    """
    width = min(30, max(map(len, names)))
    lines = [
        f"{table_name}: specify which columns were measured before treatment. A post-treatment covariate can mask or "
        "reverse an effect, and no check detects them all. The usable columns, with suspected leakage marked:"
    ]
    for name in names:
        marker = "!" if name in leaks and leaks[name].is_likely else "?"
        lines.append(f"  {marker} {name:<{width}}  {leaks[name].reason}" if name in leaks else f"    {name}")
    if likely_names := [name for name in names if name in leaks and leaks[name].is_likely]:
        lines.append("If all but those marked ! were measured before treatment, use:")
        return MissingOptionsError(lines, {"exclude": likely_names})
    return MissingOptionsError(
        [*lines, "If all of them were measured before treatment, use:"], {"covariates": [ALL_COLUMNS]}
    )


def report_leakage(
    table_name: str, leaks: Mapping[str, LeakageWarning], explicit_names: Collection[str], noun: str, notes: list[str]
) -> list[str]:
    """Return warnings for the covariates that probably leak.

    Args:
        table_name: The table's name in messages.
        leaks: The result of `detect_leakage`.
        explicit_names: The covariates that the user listed by name. Only blocking evidence gets these a warning.
        noun: The word for what a covariate may differ by, such as "arm".
        notes: The list to which a note on the merely imbalanced covariates is appended.

    Raises:
        MissingOptionsError: If a covariate with blocking evidence is not in `explicit_names`.
    """
    implicit_leaks = {name: leak for name, leak in leaks.items() if name not in explicit_names}
    if blocking_names := [name for name, leak in implicit_leaks.items() if leak.is_blocking]:
        lines = [f"{table_name}: these columns appear to have been measured after treatment, which can mask an effect:"]
        lines += [f"  {name}: {leaks[name].reason}" for name in blocking_names]
        example = shlex.quote(f"{ALL_COLUMNS},{blocking_names[-1]}")
        lines.append(f"To keep one that was measured before it, name it, as in --covariates {example}. Otherwise use:")
        raise MissingOptionsError(lines, {"exclude": blocking_names})
    if imbalanced_names := [name for name, leak in implicit_leaks.items() if not leak.is_likely]:
        subject = f"Unlike most columns, these differ by {noun}"
        notes.append(f"{subject}: {', '.join(imbalanced_names)}. Exclude any that came after treatment.")
    names = [name for name, leak in leaks.items() if leak.is_blocking or (leak.is_likely and name in implicit_leaks)]
    return [f"Check that {name} was measured before treatment: {leaks[name].reason}." for name in names]


def _assign_bins(values: pd.Series) -> Integers:
    """Return each row's level or, for numbers with many values, its quantile bin. Missing values form bin 0."""
    if values.dtype != float:
        return np.asarray(values.cat.codes, dtype=np.int64)
    observed_values = values.dropna().to_numpy()
    edges = np.unique(observed_values)
    if len(edges) > MAX_BINS:
        edges = np.unique(np.quantile(observed_values, np.linspace(0, 1, MAX_BINS + 1), method="lower"))
    return np.where(values.isna(), 0, 1 + np.searchsorted(edges, values.to_numpy()))


def _find_mode_masks(values: pd.Series, bins: Integers) -> list[Booleans]:
    """Return a row mask for each of the three most frequent values, counting missing as a value."""
    codes = bins if values.dtype != float else pd.factorize(values, use_na_sentinel=False)[0]
    counts = np.bincount(codes)
    return [codes == code for code in np.argsort(-counts, kind="stable")[:3] if counts[code] >= MIN_EXPECTED_COUNT]


def _list_partitions(treatment: Treatment) -> list[tuple[Integers, list[str]]]:
    """Return each partition of the rows by the treatment, with the reason to flag a column that is constant in a part.

    A confounder may well be constant at one end of the doses, so only a point mass at the lowest dose makes a part.
    """
    if treatment.dose is not None:
        is_higher = treatment.dose > treatment.dose.min()
        reason = f"it hardly varies at the dose {format_dose(float(treatment.dose.min()))}, unlike at other doses"
        return [(is_higher.astype(np.int64), [reason])] if MIN_MASS_SHARE <= 1 - is_higher.mean() < 1 else []
    partitions = [(treatment.t, [f"it hardly varies in {arm}, unlike in other arms" for arm in treatment.arms])]
    if treatment.instrument is not None:
        reasons = [f"it hardly varies where {name}, unlike in other rows" for name in treatment.instrument_names]
        partitions.append((treatment.instrument, reasons))
    return partitions


def _detect_treatment_leakage(mode_masks: list[Booleans], t: Integers, reasons: Sequence[str]) -> LeakageWarning | None:
    """Detect a column that is constant in one arm only, such as a dose. The positivity check covers thresholds."""
    for mask in mode_masks:
        for arm in np.unique(t[t < len(reasons)]):
            arm_share, other_share = mask[t == arm].mean(), mask[t != arm].mean()
            if arm_share >= 0.99 and other_share < 0.9 and (1 - other_share) * (t == arm).sum() >= MIN_EXPECTED_COUNT:
                return LeakageWarning(reasons[arm], is_blocking=other_share <= 0.5)
    return None


def _detect_dose_leakage(
    values: pd.Series, bins: Integers, doses: Floats, outcomes: Mapping[str, Floats]
) -> str | None:
    """Return a reason if the column is a function of the dose, or is the dose times an outcome, as revenue is."""
    counts = np.bincount(bins)
    extra_changes = np.count_nonzero(np.diff(bins[np.argsort(doses, kind="stable")])) - (np.count_nonzero(counts) - 1)
    chance_changes = len(bins) - counts @ counts / len(bins) - np.count_nonzero(counts)
    if chance_changes >= MIN_EXPECTED_COUNT and extra_changes <= MAX_CHANGE_RATIO * chance_changes:
        return "the dose all but determines it"
    if values.dtype != float:
        return None
    for outcome, y in outcomes.items():
        correlation = values.corr(pd.Series(doses * y, values.index)) if values.nunique() > MAX_BINS else 0
        if correlation**2 >= MIN_LINEAR_R_SQUARED:
            return f"it is the dose times {outcome}"
    return None


def _detect_outcome_leakage(mode_masks: list[Booleans], bins: Integers, y: Floats, outcome: str) -> str | None:
    """Return a reason if the column determines the outcome's rank, or one of its values determines the outcome."""
    counts = np.bincount(bins)
    if (counts > 0).sum() <= len(y) / 10:
        ranks = pd.Series(y).rank().to_numpy()
        residuals = ranks - (np.bincount(bins, ranks) / np.maximum(counts, 1))[bins]
        if residuals.var() <= (1 - MIN_RANK_R_SQUARED) * ranks.var():
            return f"it all but determines {outcome}"
    for mask in mode_masks:
        differing_share = np.mean(y[~mask] != y[mask][0]) if not mask.all() else 0
        if np.ptp(y[mask]) == 0 and differing_share * min(mask.sum(), (~mask).sum()) >= MIN_EXPECTED_COUNT:
            return f"{outcome} is always {y[mask][0]:g} where it has one value, as it does in {mask.mean():.0%} of rows"
    return None


def _find_linear_components(covariates: pd.DataFrame, y: Floats) -> dict[str, float]:
    """Return the standardized coefficients of the numeric covariates of which `y` is an exact linear combination."""
    numbers = covariates.select_dtypes(float)
    numbers = numbers.loc[:, numbers.notna().mean() > 0.9].dropna()
    if numbers.empty or len(numbers) < 3 * numbers.shape[1] + MIN_EXPECTED_COUNT:
        return {}
    y = pd.Series(y, covariates.index)[numbers.index].to_numpy()
    if np.ptp(y) == 0:
        return {}
    x = ((numbers - numbers.mean()) / numbers.std(ddof=0).replace(0, 1)).to_numpy()
    y = (y - y.mean()) / y.std()
    coefficients = np.linalg.lstsq(x.T @ x, x.T @ y, rcond=1e-10)[0]
    if np.var(y - x @ coefficients) > 1 - MIN_LINEAR_R_SQUARED:
        return {}
    return {name: value for name, value in zip(numbers.columns, coefficients, strict=True) if abs(value) > 0.02}


def _detect_component_leakage(coefficients: Mapping[str, float], outcome: str) -> dict[str, LeakageWarning]:
    """Flag every component of a sum. Of a change score, flag only the final value, and not the baseline."""
    names = list(coefficients)
    if len(names) == 2 and np.prod(list(coefficients.values())) < 0:
        names = sorted(names, key=lambda name: not has_word(name, BASELINE_WORDS))[-1:]
    leaks = {}
    for name in names:
        others = " and ".join(other_name for other_name in coefficients if other_name != name)
        reason = f"{outcome} can be worked out from it and {others}" if others else f"it all but equals {outcome}"
        leaks[name] = LeakageWarning(reason, is_blocking=True)
    return leaks


def _find_imbalanced_covariates(bins: Mapping[str, Integers], t: Integers) -> list[str]:
    """Return the covariates that differ by arm in a χ² test, if they are few enough for the arms to look randomized."""
    names = []
    for name, codes in bins.items():
        counts = np.zeros((codes.max() + 1, t.max() + 1))
        np.add.at(counts, (codes, t), 1)
        counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
        degrees_of_freedom = max(1, (counts.shape[0] - 1) * (counts.shape[1] - 1))
        if compute_chi_square(counts) > degrees_of_freedom + IMBALANCE_Z_SCORE * np.sqrt(2 * degrees_of_freedom):
            names.append(name)
    return names if len(names) <= len(bins) / 4 else []
