"""Metadata on built-in methods and datasets: labels (labels.toml) and the source paper's scores (reported.toml)."""

import tomllib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from ctbench.contracts import Record
from ctbench.registry import METHOD
from ctbench.registry.discovery import get_revision

DEVELOPMENT, TEST, PROSPECTIVE, UNTUNED = "development", "test", "prospective", "untuned"
EXTERNAL = "external"  # the qualifier of outside software, and the key of its versions in a record's provenance
ACCESS_VALUES = {DEVELOPMENT: "open", TEST: "sealed", PROSPECTIVE: "sealed"}  # as released in JSON and CSV
LABEL_DEFINITIONS = {
    DEVELOPMENT: "ctbench's own methods take their defaults from its unpublished draws",
    TEST: "it is public, but no default, prior or member of a method is to be chosen on it",
    PROSPECTIVE: "a test family that entered the repository after ctbench's own method was frozen",
    "ours": "it is ctbench's own, and was built on the development families or on simulations of ours",
    "unadjusted": "it compares the arms' means, and ignores confounding",
    "reference": "it predicts no effect, so it is scored for comparison and never ranked",
}

# The qualifiers that can distinguish two rows of one method, in the order in which they are tried.
QUALIFIER_FORMATTERS: tuple[Callable[[Record], str], ...] = (
    lambda record: str(record.settings),
    lambda record: f"protocol {record.settings.protocol}",
    lambda record: f"code {record.fingerprint[:6]}",
)


def strip_parameters(spec: str) -> str:
    """Return the plugin name in `spec`. For a dataset, that is its family."""
    return spec.partition(":")[0]


def get_family_role(family: str, records: Sequence[Record] = ()) -> str | None:
    """Return "development", "test" or "prospective" for a built-in `family`, and None for any other.

    A family is prospective if it was added after a method was frozen. The method's revision is taken from `records`,
    or is its current one if they hold no record of it.
    """
    role = next((role for role, families in _load_toml("labels")["datasets"].items() if family in families), None)
    for freeze in (freeze for freeze in _load_toml("labels")[PROSPECTIVE] if family in freeze["families"]):
        method = freeze["method"]
        revisions = [r.revisions.get("method", 1) for r in records if strip_parameters(r.method) == method]
        if max(revisions, default=get_revision(method, METHOD) or 1) <= freeze["revision"]:
            return PROSPECTIVE
        role = TEST
    return role


def list_families(role: str) -> list[str]:
    """Return the sorted names of the built-in families that have `role`."""
    labels = _load_toml("labels")
    groups = [*labels["datasets"].values(), *(freeze["families"] for freeze in labels[PROSPECTIVE])]
    return sorted({family for families in groups for family in families if get_family_role(family) == role})


def get_covariate_group(family: str) -> str:
    """Return a key for `family` that is equal for all families that share its covariates."""
    return next((group[0] for group in _load_toml("labels")["shared_covariates"]["groups"] if family in group), family)


def get_tags(method: str) -> list[str]:
    """Return the tags that follow the spec `method` wherever it is shown, such as "ours"."""
    return [tag for tag, names in _load_toml("labels")["methods"].items() if strip_parameters(method) in names]


def is_reference(method: str) -> bool:
    """Return whether `method` is a reference, which is scored but never ranked."""
    return "reference" in get_tags(method)


def is_featured(method: str) -> bool:
    """Return whether short tables and figures show `method` whatever its rank."""
    return method in _load_toml("labels")["featured"]


def find_untuned(records: Sequence[Record]) -> list[bool]:
    """Given `records`, one per row of a board, flag the tunable built-in methods left untuned beside tuned rivals."""
    has_tuned_rival = any(record.settings.trials for record in records)
    return [has_tuned_rival and is_untuned(record) for record in records]


def is_untuned(record: Record) -> bool:
    """Return whether `record` is of a built-in method that has a search space, and ran with no trials."""
    is_tunable = record.method not in _load_toml("labels")["nothing_to_tune"]
    return not record.settings.trials and is_tunable and get_revision(record.method, METHOD) is not None


def get_external_versions(records: Sequence[Record]) -> str | None:
    """Return the packages and versions of the outside software that made `records`, or None if there was none."""
    return " or ".join(sorted({r.provenance[EXTERNAL] for r in records if EXTERNAL in r.provenance})) or None


def describe_labels(name: str, kind: Literal["methods", "datasets"]) -> str:
    """Return the labels of the plugin `name` of this `kind`, each with its definition."""
    labels = get_tags(name) if kind == "methods" else filter(None, [get_family_role(name)])
    return "; ".join(f"{label}: {LABEL_DEFINITIONS[label]}" for label in labels)


def format_label(method: str, qualifiers: Sequence[str] = ()) -> str:
    """Return the spec `method`, followed by its tags and `qualifiers` in parentheses."""
    suffixes = [*get_tags(method), *qualifiers]
    return f"{method} ({', '.join(suffixes)})" if suffixes else method


def format_record_label(record: Record, qualifiers: Sequence[str] = ()) -> str:
    """Return the label of the method of `record` with `qualifiers`, marking outside software."""
    return format_label(record.method, [EXTERNAL, *qualifiers] if EXTERNAL in record.provenance else qualifiers)


def compute_qualifiers(records_by_board: Sequence[Sequence[Record]]) -> list[list[list[str]]]:
    """Return the qualifiers that distinguish the rows of one method on a board.

    A qualifier that a method needs on one board is added on all, so that its labels are consistent across boards.

    Args:
        records_by_board: For each board, one record of each row.

    Returns:
        A list of qualifiers, usually empty, for each row of each board.
    """
    qualifiers: list[list[list[str]]] = [[[] for _ in records] for records in records_by_board]
    rows = [
        (board_index, record, row_qualifiers)
        for board_index, records in enumerate(records_by_board)
        for record, row_qualifiers in zip(records, qualifiers[board_index], strict=True)
    ]
    for format_qualifier in QUALIFIER_FORMATTERS:
        candidates = defaultdict(set)
        for board_index, record, row_qualifiers in rows:
            candidates[record.method, board_index, *row_qualifiers].add(format_qualifier(record))
        ambiguous_methods = {method for (method, *_), texts in candidates.items() if len(texts) > 1}
        for _, record, row_qualifiers in rows:
            if record.method in ambiguous_methods:
                row_qualifiers.append(format_qualifier(record))
    return qualifiers


def get_paper_score(dataset: str, metric: str, method: str) -> float | None:
    """Return the `metric` that the source paper reports for `method` on `dataset`, or None."""
    score: float | None = _load_toml("reported")["figures"].get(dataset, {}).get(metric, {}).get(method)
    return score


def has_private_data(dataset: str) -> bool:
    """Return whether the paper's scores on `dataset` come from a private table, which ctbench only simulates."""
    return strip_parameters(dataset) in _load_toml("reported")["private"]


@cache
def _load_toml(stem: str) -> dict[str, Any]:
    return tomllib.loads(files("ctbench.leaderboard").joinpath(f"{stem}.toml").read_text(encoding="utf-8"))
