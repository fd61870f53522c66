"""Parse the `--cost` and `--budget` options."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

from ctbench.contracts import UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.tables.columns import make_level_key


def parse_costs(option: Mapping[object, object] | str | Iterable[str]) -> dict[object, float]:
    """Return the cost of each arm that `option` names. It is a mapping, or one or more strings such as "drug=0.1".

    Raises:
        UsageError: If a cost has no arm or is not a finite number, or an arm is named twice.
    """
    if isinstance(option, Mapping):
        pairs = list(option.items())
    elif isinstance(option, Iterable):
        pairs = [_split_entry(str(entry)) for entry in ([option] if isinstance(option, str) else option)]
    else:
        raise UsageError(f"A cost needs its arm, as in cost={{'drug': {option}}}.")
    if len({make_level_key(arm) for arm, _ in pairs}) < len(pairs):
        raise UsageError("--cost names an arm twice. Give each arm one cost.")
    return {arm: _parse_amount(arm, amount) for arm, amount in pairs}


def _split_entry(entry: str) -> tuple[object, object]:
    arm, equals_sign, amount = entry.rpartition("=")
    if not equals_sign:
        raise UsageError(f"--cost takes ARM=AMOUNT, such as drug=0.1, and not {entry!r}.")
    return arm, amount


def _parse_amount(arm: object, value: object) -> float:
    try:
        amount = float(str(value))
    except ValueError:
        amount = math.nan
    if not math.isfinite(amount):
        raise UsageError(f"The cost of {arm} must be a plain number in the outcome's units; found {value!r}.")
    return amount


def order_arm_costs(costs: Mapping[object, float], arms: Sequence[object]) -> tuple[float, ...]:
    """Return `costs` in the order of `arms`, with 0 for an arm that has none, or an empty tuple if all are 0.

    Raises:
        UsageError: If `costs` names an unknown arm.
    """
    keys = [make_level_key(arm) for arm in arms]
    for arm in costs:
        if make_level_key(arm) not in keys:
            raise build_unknown_name_error("--cost arm", str(arm), map(str, arms))
    amounts = {make_level_key(arm): amount for arm, amount in costs.items()}
    return tuple(amounts.get(key, 0.0) for key in keys) if any(amounts.values()) else ()


def parse_budget(budget: object) -> float:
    """Return the largest proportion of the rows that may be treated: `budget`, or 1 if that is None.

    Raises:
        UsageError: If `budget` is not a number in (0, 1].
    """
    if budget is None:
        return 1.0
    if not isinstance(budget, Real) or isinstance(budget, bool) or not 0 < float(budget) <= 1:
        raise UsageError(
            f"--budget is a share of the rows, above 0 and at most 1, such as 0.3 for 30%; found {budget}."
        )
    return float(budget)


def format_cost_note(costs: tuple[float, ...], budget: float, arms: Sequence[object]) -> str:
    """Return the note that reports the `costs` of `arms` and the `budget`, or an empty string if there are neither."""
    parts = []
    if costs:
        amounts = ", ".join(f"{cost:g} for {arm}" for arm, cost in zip(arms, costs, strict=True))
        parts.append(f"Costs: {amounts}. Recommendations, values and gains are after costs; effects are before them.")
    if budget < 1:
        parts.append(f"Budget: at most {budget * 100:g}% of rows may get an arm other than {arms[0]}.")
    return " ".join(parts)
