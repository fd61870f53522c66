import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from setting_tables import DOSE_OPTIONS, make_dose_table

from ctbench.contracts import DoseSample, UsageError
from ctbench.tables.dose_grid import MAX_GRID_SIZE, build_dose_grid
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

TABLE = make_dose_table()
ROWS = np.arange(len(TABLE))
SITE_SCORES = ("log size", "mean of the dose", "intercept of the dose")


def prepare_doses(table, seed=None, **options):
    return prepare_study(table, TableOptions(**DOSE_OPTIONS | {"covariates": ["all"]} | options), seed=seed)


def test_study_keeps_the_exact_doses_and_places_them_on_a_round_grid():
    study = prepare_doses(TABLE)
    grid = np.array(study.arms)
    assert study.dose.tolist() == TABLE.mg.tolist()
    assert grid.tolist() == list(range(8, 33))
    assert np.abs(grid[study.t] - study.dose) == pytest.approx(np.abs(grid - study.dose[:, None]).min(axis=1))
    assert study.arm_names[0] == "mg = 8"
    test = study.build_fold(2).test
    assert isinstance(test, DoseSample)
    assert test.dose.tolist() == TABLE.mg[test.ids - 1].tolist()


@given(
    st.integers(0, 1000),
    st.sampled_from(["normal", "lognormal", "uniform", "exponential"]),
    st.sampled_from([1e-6, 0.3, 7, 60, 1e7]),
    st.sampled_from([0, 0.3, 0.9]),
    st.booleans(),
)
def test_grid_is_ascending_short_and_inside_the_doses(seed, distribution, scale, zero_share, is_rounded):
    rng = np.random.default_rng(seed)
    doses = scale * getattr(rng, distribution)(size=600) * (rng.random(600) >= zero_share)
    doses = doses.round() if is_rounded and scale > 1 else doses
    grid = build_dose_grid(doses)
    assert 5 <= len(grid) <= MAX_GRID_SIZE
    assert (np.diff(grid) > 0).all()
    assert min((doses <= grid[0]).sum(), (doses >= grid[-1]).sum()) > 5
    assert not zero_share or 0 in grid
    assert (doses % 1).any() or not (grid % 1).any()


def test_grid_of_few_doses_is_their_values_without_a_stray_one():
    doses = np.append(np.repeat([0, 2.5, 5, 10, 20, 40], 30), 400)
    assert build_dose_grid(doses).tolist() == [0, 2.5, 5, 10, 20, 40]


def test_grid_skips_the_gap_between_a_mass_at_zero_and_the_other_doses():
    grid = build_dose_grid(np.append(np.zeros(300), np.linspace(50, 100, 300)))
    assert grid[0] == 0
    assert 50 <= grid[1] < grid[-1] <= 100


def test_grid_of_very_skewed_doses_resolves_the_lower_half():
    doses = np.random.default_rng(0).lognormal(sigma=2, size=2000)
    assert (build_dose_grid(doses) < np.median(doses)).sum() >= 15


@pytest.mark.parametrize("cell_format", ["{:.2f}", "€{:.2f}", "{:.2f} mg"])
def test_doses_with_decimal_commas_and_units_are_read(cell_format):
    cells = [cell_format.format(dose).replace(".", ",") for dose in TABLE.mg]
    TABLE.assign(mg=cells).to_csv("t.csv", sep=";", decimal=",", index=False)
    assert prepare_doses(Path("t.csv")).dose.tolist() == TABLE.mg.tolist()


def test_missing_code_stops_the_work_until_it_is_declared():
    table = TABLE.assign(mg=TABLE.mg.mask(ROWS < 8, -99))
    with pytest.raises(UsageError, match="mg: -99 in 8 rows"):
        prepare_doses(table)
    study = prepare_doses(table, missing=["-99"])
    assert study.dose.tolist() == TABLE.mg[8:].tolist()
    assert "Left out 8 rows with no dose" in study.notes[0]
    assert not study.metadata.warnings


def test_outlier_and_blanks_that_may_be_zero_get_warnings():
    study = prepare_doses(TABLE.assign(mg=TABLE.mg.mask(ROWS == 0, 2150).mask(ROWS > 280)))
    outlier, blanks = study.metadata.warnings
    assert "1 row, as at 2150" in outlier
    assert "blank mg does not mean 0" in blanks
    assert study.arms[-1] < 35


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.assign(mg=ROWS % 3 * 10), {}, r"only 3 values \(0, 10, 20\).*Omit --dose"),
        (TABLE.assign(mg=5), {}, "is 5 in every row"),
        (TABLE.assign(mg=np.where(ROWS < 3, ROWS + 2, ROWS % 2)), {}, "0 or 1 in almost every row"),
        (TABLE.assign(mg=TABLE.city), {}, "holds text.*Omit --dose"),
        (TABLE.assign(mg=TABLE.mg.astype(str).mask(ROWS == 6, "high")), {}, "row 7: column 'mg' holds 'high'"),
        (TABLE.assign(mg=np.nan), {}, "0 rows with a dose and an outcome"),
        (TABLE.head(30), {}, "30 rows.*at least 50"),
        (TABLE, {"dose": False}, "continuous.*pass --dose"),
        (TABLE.assign(mg=[f"${dose:.2f}" for dose in TABLE.mg]), {"dose": False}, "pass --dose"),
        (TABLE.assign(grams=TABLE.mg / 1000), {"covariates": ["age", "grams"]}, "copy of the treatment"),
        *(
            (TABLE, {name: value}, f"--{name} cannot be used with --dose")
            for name, value in {"instrument": "city", "control": 0, "cost": {"1": 2}, "budget": 0.5}.items()
        ),
        (TABLE, {"propensity": ["0.5"]}, "--propensity cannot"),
        (TABLE, {"truth": ["age"]}, "--truth cannot"),
        (TABLE, {"event": "age", "horizon": 3}, "--event cannot"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_dose_gets_an_error_with_a_remedy(table, options, message):
    with pytest.raises(UsageError, match=message):
        prepare_doses(table, **options)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.where(TABLE.mg > 20, "high", "low"), "the dose all but determines it"),
        (np.log(TABLE.mg), "the dose all but determines it"),
        ((TABLE.mg * TABLE.y).round(2), "it is the dose times y"),
    ],
    ids=["group", "logarithm", "revenue"],
)
def test_column_computed_from_the_dose_stops_the_work(values, reason):
    with pytest.raises(UsageError, match=f"extra: {reason}"):
        prepare_doses(TABLE.assign(extra=values))


def test_column_that_is_constant_without_the_drug_stops_the_work():
    table = TABLE.assign(mg=TABLE.mg.mask(ROWS < 100, 0), nausea=(ROWS >= 100) * (ROWS % 4))
    with pytest.raises(UsageError, match="nausea: it hardly varies at the dose 0"):
        prepare_doses(table)


def test_single_precision_doses_are_read_as_their_decimals():
    prices = np.resize([0.59, 0.79, 0.89, 1.09, 1.59, 2], len(TABLE))
    study = prepare_doses(TABLE.assign(mg=prices.astype(np.float32).astype(float)))
    assert (study.arms, study.dose.tolist()) == ([0.59, 0.79, 0.89, 1.09, 1.59, 2], prices.tolist())


def test_strong_confounders_are_not_taken_for_leakage():
    table = TABLE.assign(severe=ROWS % 2, mg=TABLE.mg + 15 * (ROWS % 2))
    study = prepare_doses(table)
    assert "severe" in study.covariates
    assert not study.metadata.warnings


def test_rows_that_differ_only_slightly_in_dose_are_not_duplicates():
    assert prepare_doses(pd.concat([TABLE, TABLE.assign(mg=TABLE.mg + 0.001)])).clusters is None
    assert prepare_doses(pd.concat([TABLE, TABLE])).clusters.max() + 1 == len(TABLE)


def test_row_order_changes_nothing_and_a_dose_changes_the_digest():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": ROWS % 2, "mg": TABLE.mg, "y": rng.integers(2, size=len(ROWS))})
    digest = prepare_doses(table, seed=1).compute_digest()
    assert prepare_doses(table.sample(frac=1, random_state=0), seed=1).compute_digest() == digest
    assert prepare_doses(table.assign(mg=table.mg + 1e-6 * (ROWS == 0)), seed=1).compute_digest() != digest


def test_level_scores_remove_confounding_by_site_as_fixed_effects_do():
    rng, sites = np.random.default_rng(0), np.arange(1500) % 150
    x, site_effects = rng.normal(size=1500), rng.normal(size=150)[sites]
    mg = site_effects + x + rng.normal(size=1500)
    table = pd.DataFrame({"site": sites, "x": x, "mg": mg, "y": mg + 3 * site_effects + x + rng.normal(size=1500)})
    study = prepare_doses(table)
    assert list(study.covariates) == ["x", *(f"site ({name})" for name in SITE_SCORES)]
    assert "Doses are compared within the 150 levels of site." in study.notes
    with_scores = np.linalg.lstsq(np.column_stack([mg, study.covariates, np.ones(1500)]), table.y)[0][0]
    with_indicators = np.linalg.lstsq(np.column_stack([mg, x, np.eye(150)[sites]]), table.y)[0][0]
    assert with_scores == pytest.approx(with_indicators, abs=1e-3)


@pytest.mark.slow
def test_outcomes_that_are_missing_by_dose_are_completed_without_bias():
    rng, table = np.random.default_rng(0), make_dose_table(1500)
    y = table.mg + rng.normal(size=1500)
    study = prepare_doses(table.assign(y=y.mask(rng.random(1500) < 0.7 * expit((table.mg - 20) / 2))))
    assert np.nanmean(study.y) < y.mean() - 2
    assert study.pseudo_outcomes.scoring.mean() == pytest.approx(y.mean(), abs=0.1)
    assert np.polyfit(study.dose, study.pseudo_outcomes.scoring, 1)[0] == pytest.approx(1, abs=0.02)
    assert re.search(r"missing for \d+% of doses of", study.metadata.warnings[0])
