"""The table options agree in their dataclass, the Python signatures, the docstrings and the command line."""

import inspect
from dataclasses import fields

import numpy as np
import pytest
import typer

import ctbench
from ctbench import FittedModel, UsageError
from ctbench.api.user_table import parse_table
from ctbench.cli import app
from ctbench.tables.options import OPTION_SPECS, AnalyzeKeywords, RunKeywords, TableOptions
from support import make_patient_table

ALL_OPTIONS = {field.name for field in fields(TableOptions)}
ANALYZE_OPTIONS = ALL_OPTIONS - {"goal", "truth"}
RUN_OPTIONS = ALL_OPTIONS - {"by", "rule", "competing_event"}
NEW_ROW_OPTIONS = {"missing", "decimal", "sheet", "extrapolate"}
FUNCTION_OPTIONS = {
    ctbench.analyze: ANALYZE_OPTIONS,
    ctbench.run: RUN_OPTIONS,
    ctbench.fit: RUN_OPTIONS | {"extrapolate"},
    FittedModel.encode: NEW_ROW_OPTIONS,
    FittedModel.predict_outcomes: NEW_ROW_OPTIONS,
    FittedModel.predict_effects: NEW_ROW_OPTIONS,
    FittedModel.predict_policy: NEW_ROW_OPTIONS,
    FittedModel.predict_intervals: NEW_ROW_OPTIONS,
    FittedModel.predict: NEW_ROW_OPTIONS | {"cost", "budget"},
    FittedModel.predict_chunks: NEW_ROW_OPTIONS | {"cost", "budget"},
    FittedModel.recommend: NEW_ROW_OPTIONS | {"cost", "budget"},
}
COMMANDS = typer.main.get_command(app).commands


def get_keyword_defaults(function):
    parameters = inspect.signature(function).parameters
    return {name: parameter.default for name, parameter in parameters.items() if name in OPTION_SPECS}


def test_typed_keywords_match_dataclass_fields():
    types = AnalyzeKeywords.__annotations__ | RunKeywords.__annotations__
    assert types.keys() == ALL_OPTIONS
    for name, annotation in types.items():
        assert ("ColumnOrValues" in str(annotation)) == OPTION_SPECS[name].accepts_values, name


@pytest.mark.parametrize("function", FUNCTION_OPTIONS, ids=lambda function: function.__name__)
def test_signature_lists_each_option_and_docstring_describes_each_parameter(function):
    parameters = inspect.signature(function).parameters
    assert parameters.keys() & OPTION_SPECS.keys() == FUNCTION_OPTIONS[function]
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
    arguments_section = inspect.getdoc(function).partition("Args:\n")[2].partition("\n\n")[0]
    entries = [line for line in arguments_section.splitlines() if not line.startswith(" " * 8)]
    assert [entry.partition(":")[0].strip() for entry in entries] == [name for name in parameters if name != "self"]


@pytest.mark.parametrize("function", [ctbench.analyze, ctbench.run], ids=lambda function: function.__name__)
def test_signature_defaults_give_default_options(function):
    keywords = get_keyword_defaults(function) | {"treatment": "arm", "outcome": "y"}
    assert (keywords["minimize"], keywords["covariates"], keywords["budget"]) == (False, (), None)
    assert parse_table("trial.csv", keywords).options == TableOptions("arm", "y")


def test_passing_defaults_to_fit_keeps_every_array_column():
    x, t = np.column_stack([np.arange(40), np.arange(40) % 7]), np.arange(40) % 2
    model = ctbench.fit("constant", x, t, np.sin(np.arange(40)), **get_keyword_defaults(ctbench.fit))
    assert model.encode(x).tolist() == x.tolist()


@pytest.mark.parametrize(
    ("command", "expected_options"),
    [
        ("analyze", ANALYZE_OPTIONS),
        ("run", RUN_OPTIONS),
        ("fit", RUN_OPTIONS - {"truth"} | {"extrapolate"}),
        ("predict", NEW_ROW_OPTIONS | {"cost", "budget"}),
    ],
)
def test_command_has_a_flag_for_each_option(command, expected_options):
    flags = {parameter.name: parameter.opts for parameter in COMMANDS[command].params if parameter.name in OPTION_SPECS}
    assert flags == {name: ["--" + name.replace("_", "-")] for name in expected_options}


def test_command_line_values_parse_to_typed_options():
    arguments = "--treatment arm --outcome y --exclude a --exclude b --minimize --horizon 5 --cost drug=2"
    values = COMMANDS["run"].make_context("run", arguments.split()).params
    options = parse_table("trial.csv", {name: values[name] for name in RUN_OPTIONS}).options
    assert options == TableOptions("arm", "y", exclude=("a", "b"), minimize=True, horizon=5.0, cost={"drug": 2.0})


@pytest.mark.parametrize(
    ("function", "keyword", "message"),
    [
        (ctbench.analyze, "covariate", "Did you mean 'covariates'"),
        (ctbench.analyze, "truth", "Unknown option 'truth'"),
        (ctbench.run, "drawz", "Did you mean 'draws'"),
        (ctbench.fit, "minimise", "Did you mean 'minimize'"),
        (ctbench.fit, "by", "Unknown option 'by'"),
    ],
)
def test_unknown_keyword_is_rejected_with_a_suggestion(function, keyword, message):
    with pytest.raises(UsageError, match=message):
        function("constant", **{keyword: 1})


def test_model_methods_reject_unknown_keywords():
    table = make_patient_table(90)
    model = ctbench.fit("constant", data=table, treatment="arm", outcome="cd4", covariates="age")
    with pytest.raises(UsageError, match="Did you mean 'decimal'"):
        model.predict(table, decimals=",")
