"""`analyze --dose`. Most tests pass `Quadratic`, a fast method that stands in for the default ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from in_process import run_in_process

import ctbench
from ctbench.analysis.dose.curve import _classify_shape
from ctbench.contracts import DoseMethod, UsageError

pytestmark = pytest.mark.slow

OPTIONS = {"treatment": "dose", "outcome": "y", "covariates": "a,b", "dose": True, "progress": False}


class Quadratic(DoseMethod):
    """Least squares on the dose, its square, the covariates and their products with the dose."""

    name = "quadratic"

    def fit(self, train, validation, seed):
        self.grid, self.coefficients = train.grid, np.linalg.lstsq(expand(train.x, train.dose[:, None]), train.y)[0]

    def predict_outcomes(self, x):
        return np.transpose([expand(x, np.full((len(x), 1), dose)) @ self.coefficients for dose in self.grid])


class Failing(Quadratic):
    """Raises an error."""

    name = "failing"

    def fit(self, train, validation, seed):
        raise ArithmeticError("singular")


def expand(x, dose):
    return np.hstack([dose ** [0, 1, 2], x, x * dose])


def simulate_table(respond, assign=lambda table, noise: 0.5 * table.a + noise, row_count=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    table = table.assign(dose=assign(table, rng.normal(size=row_count)), side=np.where(table.b > 0, "high", "low"))
    return table.assign(y=2 * table.a + respond(table) + 0.5 * rng.normal(size=row_count))


def analyze_table(table, **options):
    return ctbench.analyze(table, **OPTIONS | {"methods": Quadratic} | options)


@pytest.fixture(scope="module")
def peak_table():
    """Each row's best dose is its b, and the average curve is −a² − 1."""
    return simulate_table(lambda table: -((table.dose - table.b) ** 2), row_count=700)


@pytest.fixture(scope="module")
def peak_analysis(peak_table):
    return analyze_table(peak_table, by="side", methods=[Failing, Quadratic], label={"dose": "<b>mg</b>"})


@pytest.fixture(scope="module")
def linear_table():
    return simulate_table(lambda table: table.dose)


@pytest.fixture(scope="module")
def linear_analysis(linear_table):
    return analyze_table(linear_table)


def test_band_holds_the_true_curve_and_finds_its_peak(peak_analysis):
    result, curve = peak_analysis.to_dict(), peak_analysis.to_frame()
    truth = -(curve.dose**2) - 1
    assert truth.between(curve.simultaneous_low, curve.simultaneous_high).all()
    assert not truth.between(curve.unadjusted - 0.5, curve.unadjusted + 0.5).all()
    assert (curve.simultaneous_low < curve.low).all()
    assert (result["shape"], result["best_dose"]) == ("rises then falls", pytest.approx(0, abs=0.25))
    assert 0 in result["could_be_best"]
    assert max(map(abs, result["could_be_best"])) < 1


def test_group_slopes_match_the_true_derivatives(peak_table, peak_analysis):
    expected = (-2 * (peak_table.dose - peak_table.b)).groupby(peak_table.side).mean()
    slopes = peak_analysis.to_frame("groups").set_index("level").estimate
    assert slopes.to_dict() == pytest.approx(expected.to_dict(), abs=0.15)


def test_recommended_doses_are_near_the_best_and_gain_what_is_reported(peak_table, peak_analysis):
    rows, advice = peak_analysis.to_frame("rows"), peak_analysis.to_dict()["personalising"]
    assert (advice["verdict"], advice["method"]) == ("helps", "quadratic")
    assert rows.dose.equals(peak_table.dose)
    assert (rows.recommended_dose - peak_table.b).abs().median() < 0.15
    regrets = (rows.recommended_dose - peak_table.b) ** 2
    assert advice["low"] < ((advice["single_dose"] - peak_table.b) ** 2 - regrets).mean() < advice["high"]
    over_practice = ((peak_table.dose - peak_table.b) ** 2 - regrets).mean()
    assert advice["over_practice"]["low"] < over_practice < advice["over_practice"]["high"]
    assert "The method failing was left out" in repr(peak_analysis)


def test_report_escapes_labels(peak_analysis):
    peak_analysis.write_report("report.html")
    page = Path("report.html").read_text()
    assert "Personalising helps" in page
    assert "<b>mg" not in page
    assert peak_analysis.plot().axes[0].get_xlabel() == "<b>mg</b>"


def test_slope_matches_least_squares_where_that_is_right(linear_table, linear_analysis):
    fit = sm.OLS(linear_table.y, sm.add_constant(linear_table[["dose", "a", "b"]])).fit()
    slope = linear_analysis.to_dict()["average_slope"]
    assert slope["estimate"] == pytest.approx(fit.params.dose, abs=fit.bse.dose)
    assert slope["standard_error"] == pytest.approx(fit.bse.dose, rel=0.25)
    assert slope["unadjusted"] == pytest.approx(np.polyfit(linear_table.dose, linear_table.y, 1)[0])
    assert linear_analysis.to_frame("rows").slope_score.mean() == pytest.approx(slope["estimate"])


def test_one_dose_for_everyone_is_advised_where_rows_respond_alike(linear_analysis):
    result = linear_analysis.to_dict()
    assert (result["personalising"]["verdict"], result["shape"]) == ("not shown", "rises")
    assert set(linear_analysis.to_frame("rows").recommended_dose) == {result["dose_response"][-1]["dose"]}
    assert "NEXT STEPS" not in repr(linear_analysis)


def test_minimizing_and_row_order_change_only_the_advice(linear_table, linear_analysis):
    result, expected = analyze_table(linear_table[::-1], minimize=True).to_dict(), linear_analysis.to_dict()
    assert (result["dose_response"], result["average_slope"]) == (expected["dose_response"], expected["average_slope"])
    assert result["best_dose"] == result["dose_response"][0]["dose"]


def test_no_advice_where_current_practice_is_better():
    def assign(table, noise):
        return np.sign(table.b) + 0.7 * noise

    table = simulate_table(lambda table: -((table.dose - 3 * np.sign(table.b)) ** 2), assign, 500)
    advice = analyze_table(table).to_dict()["personalising"]
    assert advice["low"] > 0 > advice["over_practice"]["high"]
    assert advice["verdict"] == "not shown"


def test_doses_that_a_group_never_gets_are_withheld_and_the_group_is_named():
    table = simulate_table(lambda table: table.dose, lambda table, noise: noise + 2.5 * (table.b > 0), 500)
    result = analyze_table(table).to_dict()
    doses = [point["dose"] for point in result["dose_response"]]
    assert -0.5 < min(doses) < max(doses) < 3
    lower, upper = (rows["conditions"][0] for rows in result["checks"]["unsupported_rows"])
    assert (lower[:10], upper[:12]) == ("b is above", "b is at most")
    assert "no overlap" in result["warnings"][0]


def test_curve_of_the_rows_with_overlap_is_kept_apart():
    analysis = analyze_table(simulate_table(lambda table: table.dose, lambda table, noise: 2.6 * table.a + noise, 500))
    result = analysis.to_dict()
    assert (result["dose_response"], result["personalising"]["verdict"]) == ([], "withheld")
    assert result["average_slope"]["low"] < 1 < result["average_slope"]["high"]
    assert len(analysis.to_frame("on_overlap")) >= 3
    assert "This curve leaves out" in repr(analysis)


def test_a_group_with_a_fixed_dose_gets_a_warning_and_no_slope():
    table = simulate_table(lambda table: table.dose, lambda table, noise: noise * (table.b > 0))
    result = analyze_table(table, by="side", covariates="a,b,side").to_dict()
    assert {group["level"]: group.get("withheld") for group in result["groups"]} == {"high": None, "low": "no overlap"}
    assert any("hardly varies" in warning and "b is at most" in warning for warning in result["warnings"])


def test_a_dose_that_the_covariates_determine_is_refused():
    table = simulate_table(lambda table: table.dose, lambda table, noise: table.b + 0.05 * noise)
    with pytest.raises(UsageError, match=r"almost determine the dose 'dose'.* correlated with 'b'\."):
        analyze_table(table)


def test_copies_within_clusters_do_not_narrow_the_interval(linear_table, linear_analysis):
    copies = pd.concat([linear_table.assign(site=range(300))] * 3)
    standard_error = analyze_table(copies, cluster="site").to_dict()["average_slope"]["standard_error"]
    assert standard_error == pytest.approx(linear_analysis.to_dict()["average_slope"]["standard_error"], rel=0.2)


def test_sampling_weights_define_the_population():
    table = simulate_table(lambda table: table.dose * (table.b > 0))
    slope = analyze_table(table.assign(w=np.where(table.b > 0, 4, 1)), weights="w").to_dict()["average_slope"]
    assert 0.5 < slope["low"] < 0.8 < slope["high"]


def test_command_adjusts_two_outcomes_with_the_default_methods(linear_table):
    linear_table[:100].assign(z=linear_table.b**2 > 0.5).to_csv("table.csv", index=False)
    arguments = "--dose --treatment dose --outcome y --outcome z --covariates a --json"
    first, second = json.loads(run_in_process("analyze --data table.csv", arguments).stdout)["outcomes"]
    assert first["average_slope"]["adjusted_p_value"] < 0.001 < second["average_slope"]["adjusted_p_value"]
    assert [entry["method"] for entry in first["personalising"]["methods"]] == ["dose_ridge", "dose_boosting"]
    assert all(0 <= point["low"] < point["high"] <= 1 for point in second["dose_response"])


@pytest.mark.parametrize(
    ("values", "shape"),
    [
        ([0, 0, 0], "not shown"),
        ([0, 0, 1], "rises"),
        ([2, 1, 0], "falls"),
        ([0, 2, 1], "rises then falls"),
        ([1, 0, 0, 1], "falls then rises"),
        ([0, 1, 0, 1], "rises and falls"),
    ],
)
def test_shape_is_named_from_significant_differences(values, shape):
    assert _classify_shape(np.greater.outer(values, values)) == shape
