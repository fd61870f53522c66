"""The kind of outcome as a trait of published records. Scorers do not record it, so it is derived at publication."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ctbench.contracts import Record, UsageError
from ctbench.contracts.sample import OutcomeKind

INDICATOR_TRAITS: dict[OutcomeKind, str] = {"binary": "binary_outcome", "zero_inflated": "zero_inflated_outcome"}


def read_outcome_kind(traits: Mapping[str, float]) -> OutcomeKind | None:
    """Return the kind of outcome that `traits` indicate, or None if they do not."""
    if not all(name in traits for name in INDICATOR_TRAITS.values()):
        return None
    return next((kind for kind, name in INDICATOR_TRAITS.items() if traits[name]), "continuous")


def add_outcome_traits(records: Sequence[Record], published: Iterable[Record]) -> list[Record]:
    """Return `records`, with the kind of outcome among the traits of those whose dataset and method are built in.

    A task's kind is taken from the `published` records or, failing that, from one of its draws. A record stays as it
    is if that draw cannot be generated here, or has other data than the record had.
    """

    def get_task_key(record: Record) -> tuple[object, ...]:
        return record.dataset, record.dataset_params.get("design"), record.revisions.get("dataset")

    kinds: dict[tuple[object, ...], OutcomeKind | None]
    kinds = {get_task_key(record): kind for record in published if (kind := read_outcome_kind(record.traits))}
    updated_records = []
    for record in records:
        if record.revisions and record.traits and (key := get_task_key(record)) not in kinds:
            kinds[key] = _generate_outcome_kind(record)
        kind = kinds.get(get_task_key(record)) if record.traits else None
        indicators = {name: float(kind == other_kind) for other_kind, name in INDICATOR_TRAITS.items()}
        updated_records.append(replace(record, traits=record.traits | indicators) if kind else record)
    return updated_records


def _generate_outcome_kind(record: Record) -> OutcomeKind | None:
    from ctbench.registry import DATASET, resolve_specs
    from ctbench.runner.compute import make_draw

    try:
        draw = make_draw(resolve_specs(record.dataset, DATASET)[0], record.draw)
    except UsageError:  # such as a table that has not been downloaded
        return None
    return draw.train.outcome_kind if draw.compute_checksum() == record.data else None
