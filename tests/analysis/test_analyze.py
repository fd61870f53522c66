"""`ctbench analyze` and `ctbench.analyze`: options, the printed report and the HTML page."""

import json
import re
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctbench
from ctbench.analysis.example import generate_example_table
from support import covers_value, get_usage_error, run_cli, write_plugin

TABLE_OPTIONS = {"treatment": "care", "outcome": "pressure", "minimize": True, "exclude": "visits"}


def generate_quick_table(n):
    """Return the example table with too few continuous covariates for the slow Gaussian process to be fitted."""
    return generate_example_table(n).drop(columns="bmi")


def analyze_example(table, **options):
    return ctbench.analyze(data=table, progress=False, **TABLE_OPTIONS | options)


@pytest.mark.slow
def test_suggested_command_recovers_the_effects_of_the_example():
    suggested_command = run_cli("example").stderr.splitlines()[-1].split()[1:]
    result = json.loads(run_cli(*suggested_command, "--by sex --json --report r.html").stdout)
    assert (result["control"], result["best_arm"], result["warnings"]) == ("usual care", "drug", [])
    coaching, drug = result["effects"]
    assert covers_value(coaching, -4)
    assert covers_value(drug, -1 - 8 * 25 / 51)
    assert drug["unadjusted"] > 0
    assert [(group["by"], group["level"], group["arm"]) for group in result["groups"]][:2] == [
        ("sex", "F", "coaching"),
        ("sex", "F", "drug"),
    ]
    # The 26 in 51 who are at most 60 gain 3 from coaching in place of the drug.
    assert result["personalising"]["verdict"] == "helps"
    assert covers_value(result["personalising"], 3 * 26 / 51)

    page = Path("r.html").read_text()
    threshold = re.search(r"give drug where age is above (\d+); otherwise coaching", page)[1]
    assert int(threshold) == pytest.approx(60, abs=3)
    assert "The effect of drug varies with age" in page
    assert page.count("<svg") == 6
    assert stat.S_IMODE(Path("r.html").stat().st_mode) == 0o600


@pytest.mark.slow
def test_printed_sections_are_in_order_and_match_the_python_result():
    table = generate_example_table(120)
    table.to_csv("t.csv", index=False)
    command = "analyze --data t.csv --treatment care --outcome pressure --minimize --exclude visits -m ridge"
    text = run_cli(command, "--cost drug=2 --budget 0.4").stdout
    titles = ["WHAT WORKS", "WHETHER TO PERSONALISE", "FOR WHOM", "WITH COSTS OR A BUDGET", "WHETHER TO BELIEVE IT"]
    assert re.findall(r"^[A-Z ]{7,}$", text, re.MULTILINE) == [
        *titles,
        "BASELINE CHARACTERISTICS",
        "METHODS",
        "WARNINGS",
    ]
    assert str(analyze_example("t.csv", methods="ridge", cost={"drug": 2}, budget=0.4)).split() == text.split()


@pytest.mark.slow
def test_labels_are_escaped_in_the_html_page_and_the_terminal():
    markup = "<script>[bold]$x$\x1b[31m"
    table = generate_example_table(120).replace({"drug": markup}).rename(columns={"age": "<i>age"})
    text = str(analyze_example(table, methods="constant", report="r.html"))
    page = Path("r.html").read_text()
    assert ("<script>[" in page, "<i>" in page, "&lt;script&gt;[bold]$x$" in page) == (False, False, True)
    assert ("\x1b" in text, "<script>[bold]$x$" in text) == (False, True)


@pytest.fixture
def advised_table():
    """The example table with a column of recommended arms. `m.model` is fitted on its first 90 rows."""
    table = generate_quick_table(3000).assign(advice=lambda table: np.where(table.age > 60, "Drug", "coaching"))
    ctbench.fit("ridge", data=table[:90], trials=0, **TABLE_OPTIONS | {"exclude": "visits,advice"}).save("m.model")
    return table


@pytest.mark.slow
def test_rule_column_and_model_get_their_policy_values(advised_table):
    new_rows = advised_table[1000:]
    result = analyze_example(new_rows, methods="constant", rule="advice", model="m.model").to_dict()
    assert "advice" not in result["covariates"]
    column_value, model_value = result["recommendations"]
    assert covers_value(column_value["over_control"], np.where(new_rows.age > 60, 9, 4).mean())
    arms = ctbench.load_model("m.model").recommend(new_rows)
    true_gains = np.select([arms == "drug", arms == "coaching"], [1 + 8 * (new_rows.age > 60), 4])
    assert covers_value(model_value["over_control"], true_gains.mean())


@pytest.mark.slow
def test_policy_value_is_withheld_for_a_model_fitted_on_the_same_rows(advised_table):
    result = analyze_example(advised_table[:120], methods="constant", rule="advice", model="m.model").to_dict()
    assert result["recommendations"][1]["gain"] is None
    assert any("fitted on rows of this table" in warning for warning in result["warnings"])


@pytest.mark.slow
def test_failing_method_gives_a_warning_and_leaves_the_average_effects():
    result = analyze_example(
        generate_example_table(120), methods=write_plugin("broken", "raise RuntimeError('boom')")
    ).to_dict()
    assert result["personalising"]["verdict"] == "withheld"
    assert result["effects"][0]["estimate"] < 0
    assert any("boom" in warning for warning in result["warnings"])


@pytest.mark.slow
def test_method_without_effect_predictions_can_personalize():
    result = analyze_example(generate_quick_table(2000), methods="policy_tree:depth=1").to_dict()
    assert result["personalising"]["verdict"] == "helps"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"report": "t.csv"}, "one of the inputs"),
        ({"by": "pressure"}, "Remove it from --by"),
        ({"by": "patient", "categorical": "patient"}, "the limit is 60"),
        ({"rule": "sex"}, "needs one of the arms in every row"),
        ({"methods": "nothing"}, "Unknown method"),
        pytest.param({"methods": "bnn"}, "at most 2 arms", marks=pytest.mark.slow),  # imports torch
        ({"model": "t.csv"}, "not a ctbench model"),
    ],
)
def test_invalid_options_raise_a_usage_error(options, message):
    generate_example_table(200).to_csv("t.csv", index=False)
    with pytest.raises(ctbench.UsageError, match=message):
        analyze_example("t.csv", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "message"), [("--report t.csv", "one of the inputs"), ("--model t.csv", "not a ctbench model")]
)
def test_command_exits_with_one_message_for_an_invalid_file_option(option, message):
    generate_example_table(200).to_csv("t.csv", index=False)
    assert message in get_usage_error(
        "analyze --data t.csv --treatment care --outcome pressure --exclude visits", option
    )


@pytest.mark.slow
def test_example_command_overwrites_only_its_own_table():
    generate_example_table().to_csv("example.csv", index=False)
    run_cli("example")
    pd.DataFrame({"user_column": [1]}).to_csv("example.csv")
    assert "would be overwritten" in get_usage_error("example")
