"""The parameters of a method or dataset: its dataclass fields, with their descriptions, types and bounds."""

import dataclasses
import math
import operator
from contextlib import suppress
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from ctbench.contracts.errors import UsageError, format_list

type ParameterValue = bool | int | float | str | None

_COMPARISONS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le, "below": operator.lt}
_KEYWORD_VALUES = {"true": True, "false": False, "none": None}
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "none"}


def parameter[T](
    default: T,
    meaning: str = "",
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> T:
    """Declare a parameter of a method or dataset, as in `alpha: float = parameter(1.0, "The penalty", above=0)`.

    A spec such as `ridge:alpha=10` sets it. The value is parsed by the field's annotation, which may be `bool`, `int`,
    `float`, `str`, `None`, a `Literal` or a union of these, and is checked against the bounds before a run starts.

    Args:
        default: The value that applies unless a spec or the tuner sets another.
        meaning: The description that `ctbench show` prints.
        at_least: An inclusive lower bound.
        above: An exclusive lower bound.
        at_most: An inclusive upper bound.
        below: An exclusive upper bound.

    Returns:
        A dataclass field, typed as its default.
    """
    limits = zip(_COMPARISONS, (at_least, above, at_most, below), strict=True)
    bounds = tuple((comparison, limit) for comparison, limit in limits if limit is not None)
    return dataclasses.field(default=default, metadata={"meaning": meaning, "bounds": bounds})


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A dataclass field that a spec can set.

    Attributes:
        name: The field's name.
        alternatives: The types and `Literal` values that its annotation allows, in the order that they are tried.
        default: Its default value.
        description: The text that `ctbench show` prints.
        bounds: Pairs of a comparison, such as "at least", and a limit.
    """

    name: str
    alternatives: tuple[Any, ...]
    default: Any
    description: str
    bounds: tuple[tuple[str, float], ...]

    @property
    def allowed_values(self) -> str:
        """The valid values in words, such as "a number, above 0"."""
        types = [_TYPE_DESCRIPTIONS.get(item) or format_spec_value(item) for item in self.alternatives]
        bounds = [f"{comparison} {format_spec_value(limit)}" for comparison, limit in self.bounds]
        return ", ".join([format_list(types, "or"), *bounds])

    def parse_value(self, raw_value: object) -> ParameterValue:
        """Return `raw_value`, which is text or a Python value, as a value of this parameter.

        Raises:
            UsageError: If it has none of the allowed types, or is out of bounds.
        """
        for alternative in self.alternatives:
            with suppress(ValueError, OverflowError):
                value = _parse_text(format_spec_value(raw_value).strip(), alternative)
                if not isinstance(value, int | float) or self._is_within_bounds(value):
                    return value
        raise UsageError(f"{self.name} must be {self.allowed_values}; found {raw_value!r}.")

    def _is_within_bounds(self, value: float) -> bool:
        return all(_COMPARISONS[comparison](value, limit) for comparison, limit in self.bounds)


def get_parameters(plugin: type) -> dict[str, Parameter]:
    """Return the parameters of the class `plugin`, by name."""
    hints: dict[str, Any] = {}
    with suppress(NameError, TypeError):  # annotations may name types that exist only for a type checker
        hints = get_type_hints(plugin)
    parameters = {}
    for field in _list_init_fields(plugin):
        default = field.default_factory() if callable(field.default_factory) else field.default
        alternatives = _list_alternatives(hints.get(field.name, type(default))) or tuple(_TYPE_DESCRIPTIONS)
        description, bounds = field.metadata.get("meaning", ""), field.metadata.get("bounds", ())
        parameters[field.name] = Parameter(field.name, alternatives, default, description, bounds)
    return parameters


def get_parameter_values(plugin: object) -> dict[str, ParameterValue]:
    """Return the parameter values of the instance `plugin` by name, as values that JSON can hold."""
    return {field.name: _to_json_value(getattr(plugin, field.name)) for field in _list_init_fields(plugin)}


def format_spec_value(value: object) -> str:
    """Return `value` as it is written in a spec, such as "true", "none" or "3" for 3.0."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _list_init_fields(plugin: object) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(plugin) if field.init] if dataclasses.is_dataclass(plugin) else []


def _to_json_value(value: object) -> ParameterValue:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) and math.isfinite(value) else repr(value)


def _list_alternatives(hint: Any) -> tuple[Any, ...]:
    """Return the supported types and the `Literal` values in a type hint."""
    if isinstance(hint, TypeAliasType):
        return _list_alternatives(hint.__value__)
    if get_origin(hint) is Literal:
        return get_args(hint)
    if get_origin(hint) is Union:
        alternatives = [alternative for member in get_args(hint) for alternative in _list_alternatives(member)]
        return tuple(sorted(alternatives, key=lambda alternative: alternative is str))  # str accepts any text
    return (hint,) if isinstance(hint, type) and hint in _TYPE_DESCRIPTIONS else ()


def _parse_text(text: str, alternative: Any) -> ParameterValue:
    """Return `text` as the type or `Literal` value `alternative`, or raise `ValueError`."""
    if alternative is str:
        return text
    if alternative in (int, float):
        number = float(text)
        if math.isfinite(number) and (alternative is float or number.is_integer()):
            return number if alternative is float else int(number)
    elif alternative in (bool, NoneType):
        if isinstance(value := _KEYWORD_VALUES.get(text.lower(), text), alternative):
            return _to_json_value(value)
    elif text.lower() == format_spec_value(alternative).lower():
        return _to_json_value(alternative)
    raise ValueError(text)
