"""`analyze --instrument` on tables whose treatment has a hidden confounder."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from instrument_tables import COLUMNS, generate_table
from statsmodels.sandbox.regression.gmm import IV2SLS

import ctbench
from ctbench.analysis.instrument.scores import ComplierEffect
from ctbench.analysis.report.instrument.figures import draw_confidence_sets

pytestmark = pytest.mark.slow


def analyze_table(table, **keywords):
    return ctbench.analyze(table, **COLUMNS | {"methods": "two_stage_least_squares", "progress": False} | keywords)


def is_covered(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


@pytest.fixture(scope="module")
def table():
    return generate_table(1200, young_effect=3.0, old_effect=-1.0).assign(young=lambda rows: rows.age < 45)


@pytest.fixture(scope="module")
def analysis(table):
    return analyze_table(table, by="young", label={"offer": "<b>Voucher</b>"})


def test_compliers_effect_agrees_with_statsmodels_and_not_with_the_as_treated_difference():
    table = generate_table(800)
    content = analyze_table(table).to_dict()
    columns = table.assign(constant=1.0)
    peer = IV2SLS(table.spend, columns[["took", "age", "constant"]], columns[["offer", "age", "constant"]]).fit()
    effect = content["complier_effect"]
    assert effect.keys() == content["first_stage"].keys() == {"estimate", "low", "high", "standard_error", "p_value"}
    assert effect["estimate"] == pytest.approx(peer.params.took, abs=0.3 * peer.bse.took)
    assert effect["standard_error"] == pytest.approx(peer.bse.took, rel=0.1)
    assert content["unadjusted"] == pytest.approx(table.groupby("took").spend.mean().diff()[1])
    assert not is_covered(effect, content["unadjusted"])


def test_shares_groups_and_fifths_find_the_planted_values(analysis):
    content = analysis.to_dict()
    assert is_covered(content["first_stage"], 0.683)
    assert [content["compliance"][name]["estimate"] for name in ("always_takers", "never_takers")] == pytest.approx(
        [0.159, 0.159], abs=0.04
    )
    assert analysis.to_frame("groups").estimate.tolist() == pytest.approx([-1, 3], abs=0.4)
    assert analysis.to_frame("fifths").estimate[[0, 4]].tolist() == pytest.approx([3, -1], abs=0.7)
    assert content["warnings"] == []


def test_targeting_gains_what_it_saves_on_the_harmed_compliers(analysis):
    personalising = analysis.to_dict()["personalising"]
    assert personalising["verdict"] == "helps"
    assert is_covered(personalising, 0.683 * (1 - personalising["share_offered"]))  # only old rows get no offer
    assert "instrument='offer'" in repr(analysis).partition("NEXT STEPS")[2]


def test_row_frame_follows_the_table_and_its_scores_give_the_estimate(analysis, table):
    rows = analysis.to_frame("rows")
    assert rows.instrument.tolist() == table.offer.tolist()
    assert rows.offer_score.mean() / rows.first_stage_score.mean() == pytest.approx(analysis.to_frame().estimate[0])
    assert np.corrcoef(rows.effect_1, table.age)[0, 1] < -0.9


def test_report_escapes_labels_and_fits_a_phone(analysis, browser_page, tmp_path):
    analysis.write_report("report.html")
    browser_page.set_viewport_size({"width": 390, "height": 844})
    browser_page.goto((tmp_path / "report.html").as_uri())
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 390
    assert browser_page.get_by_text("<b>Voucher</b> = 1").count() > 2
    assert browser_page.get_by_role("img").count() == 7


def test_row_order_changes_nothing():
    table = generate_table(90)
    first, second = (analyze_table(rows).to_frame() for rows in (table, table.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(first, second)


def test_compliers_differ_from_everyone_where_only_some_can_comply():
    table = generate_table(800, thresholds=(np.inf, -1.0))
    table["took"] *= table.age < 45
    analysis = analyze_table(table)
    age = analysis.to_frame("compliers").set_index("covariate").loc["age"]
    assert [age.everyone, age.estimate] == pytest.approx([table.age.mean(), 32], abs=1)
    assert analysis.to_dict()["compliance"]["one_sided"]
    assert "Non-compliance is one-sided" in " ".join(repr(analysis).split())


@pytest.mark.parametrize(
    ("direct_effect", "phrase"), [(0.0, "No value is ruled out"), (2.0, "are ruled out: it could")]
)
def test_irrelevant_instrument_gives_an_unbounded_set_in_valid_json(direct_effect, phrase):
    table = generate_table(200, thresholds=(0.0, 0.0)).sort_values("took")
    table["offer"] = np.arange(200) % 2
    analysis = analyze_table(table.assign(spend=table.spend + direct_effect * table.offer))
    content = json.loads(json.dumps(analysis.to_dict(), allow_nan=False))
    effect = content["complier_effect"]
    assert (effect["low"], effect["high"], effect["unbounded"]) == (None, None, True)
    assert (effect["excluded"] is not None) == (direct_effect > 0) == (effect["p_value"] < 0.05)
    assert any(warning.startswith("The instrument is weak") for warning in content["warnings"])
    assert content["personalising"]["verdict"] == "not shown"
    assert phrase in " ".join(repr(analysis).split())


def test_figure_leaves_a_gap_between_two_rays():
    effect = ComplierEffect(9.0, -np.inf, np.inf, excluded=(-2.0, 3.0))
    (axes,) = draw_confidence_sets({"effect": effect}, "change", 1.0).axes
    left_ray, right_ray, *arrows, _ = axes.lines
    assert (left_ray.get_xdata()[1], right_ray.get_xdata()[0]) == (-2, 3)
    assert [arrow.get_marker() for arrow in arrows] == ["<", ">"]


def test_group_of_defiers_is_named():
    table = generate_table(500)
    table["offer"] ^= (table.age >= 58).astype(int)
    analysis = analyze_table(table)
    assert analysis.to_frame("monotonicity").query("by == 'age'").estimate.tolist() == pytest.approx([-0.68], abs=0.25)
    assert any(warning.startswith("The offer lowers uptake where") for warning in analysis.to_dict()["warnings"])


def test_cost_is_paid_only_by_those_who_take_the_treatment():
    content = analyze_table(generate_table(300), cost={1: 5}, minimize=True, propensity=0.5).to_dict()
    expected = -content["offer_effect"]["estimate"] - 5 * content["first_stage"]["estimate"]
    assert content["personalising"]["offer_to_all"]["estimate"] == pytest.approx(expected)
    assert content["personalising"]["share_offered"] == 0


def test_copies_of_a_cluster_add_no_precision():
    table = generate_table(90).assign(person=range(90))
    copies = pd.concat([table.assign(spend=table.spend + copy / 1000) for copy in range(4)], ignore_index=True)
    single, copied = (analyze_table(rows, cluster="person").to_dict()["complier_effect"] for rows in (table, copies))
    assert copied["standard_error"] == pytest.approx(single["standard_error"], rel=0.25)


def test_offer_that_a_covariate_decides_is_withheld():
    table = generate_table(300)
    table["offer"] = (table.age > 45).astype(int)
    table["took"] = np.where(np.arange(300) % 4 == 0, 1 - table.offer, table.offer)
    content = analyze_table(table).to_dict()
    assert content["complier_effect"]["withheld"] == "no overlap"
    assert content["personalising"]["verdict"] == "withheld"


def test_best_method_predicts_the_compliers_effect_and_not_the_offers():
    @dataclass
    class Fixed(ctbench.InstrumentMethod):
        name = "fixed"
        effect: float = 2.0

        def fit(self, train, validation, seed):
            pass

        def predict_effects(self, x):
            return np.full((len(x), 1), self.effect)

    analysis = analyze_table(generate_table(900, thresholds=(0.0, -1.3)), methods=[Fixed(0.8), Fixed()])
    assert analysis.to_dict()["personalising"]["method"] == "fixed"
