import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from setting_tables import INSTRUMENT_OPTIONS, make_instrument_table

from ctbench.contracts import InstrumentSample, UsageError
from ctbench.tables.instruments import compute_first_stage_z_score
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

TABLE = make_instrument_table()
ROWS = np.arange(len(TABLE))
HAS_OFFER = (TABLE.offer == "letter").to_numpy()


def prepare_offers(table, seed=None, **options):
    return prepare_study(table, TableOptions(**INSTRUMENT_OPTIONS | {"covariates": ["all"]} | options), seed=seed)


@pytest.mark.parametrize("labels", [("letter", "no letter"), (1, 0), (0, 1), ("A", "B"), ("B", "A"), ("no", "yes")])
def test_level_that_raises_uptake_is_one_whatever_its_label(labels):
    study = prepare_offers(TABLE.assign(offer=np.where(HAS_OFFER, *labels)))
    assert study.instrument.tolist() == HAS_OFFER.tolist()
    assert tuple(study.metadata.instrument_labels) == labels[::-1]
    assert f"where {labels[0]} encourages the treatment" in study.notes[2]


def test_noise_does_not_reverse_an_instrument_of_zeros_and_ones():
    table = make_instrument_table(strength=0)
    for offers in (table.offer == "letter", table.offer != "letter"):
        assert prepare_offers(table.assign(offer=offers.astype(int))).instrument.tolist() == offers.tolist()


def test_encouraging_level_is_found_within_covariates():
    """Offers went mostly to a group that seldom joins, so overall the rows without one join more."""
    rng, group = np.random.default_rng(0), np.arange(2000) % 2
    has_offer = rng.random(2000) < 0.15 + 0.7 * group
    has_joined = rng.random(2000) < 0.7 - 0.6 * group + 0.2 * has_offer
    assert has_joined[has_offer].mean() < has_joined[~has_offer].mean()
    table = pd.DataFrame({"group": group, "offer": np.where(has_offer, "A", "B"), "joined": has_joined})
    assert prepare_offers(table.assign(y=rng.normal(size=2000))).instrument.tolist() == has_offer.tolist()


def test_named_level_is_kept_with_a_warning_if_it_lowers_uptake():
    assert not prepare_offers(TABLE, instrument="offer=Letter").metadata.warnings
    study = prepare_offers(TABLE, instrument="offer=no letter")
    assert study.instrument.tolist() == (~HAS_OFFER).tolist()
    assert "offer = letter has the higher uptake" in study.metadata.warnings[0]


def test_first_stage_statistic_is_near_that_of_a_robust_regression():
    table = make_instrument_table(1000, strength=0.3)
    x, z, t = table[["age", "weight"]].to_numpy(), (table.offer == "letter") * 1, (table.joined == "yes") * 1
    expected = sm.OLS(t, sm.add_constant(np.column_stack([z, x]))).fit(cov_type="HC0").tvalues.iloc[1]
    assert compute_first_stage_z_score(x, z.to_numpy(), t.to_numpy(), None) == pytest.approx(expected, rel=0.02)


def test_known_propensity_is_that_of_the_instrument():
    table = make_instrument_table(600)
    table = table[(table.offer != "letter") | (table.index % 3 == 0)]
    train = prepare_offers(table, propensity=["0.25"]).build_fold(2).train
    assert isinstance(train, InstrumentSample)
    assert train.propensity is None
    assert set(train.instrument_propensity) == {0.25}


@pytest.mark.parametrize("options", [{}, {"covariates": (), "exclude": ["city"]}])
def test_neither_the_instrument_nor_its_copy_is_a_covariate(options):
    study = prepare_offers(TABLE.assign(batch=np.where(HAS_OFFER, 7, 3)), **options)
    assert not {"offer", "batch"} & set(study.covariates)
    assert any("batch (a copy of the instrument)" in note for note in study.notes)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.assign(offer=1), {}, "'offer' is constant"),
        (TABLE.assign(offer=ROWS % 3), {}, r"has 3 values \(0, 1, 2\)"),
        (TABLE.assign(offer=TABLE.offer.mask(ROWS == 4)), {}, "row 5: column 'offer'.*every row needs an instrument"),
        (TABLE.assign(offer=ROWS < 4), {}, "only 4 rows"),
        (TABLE.assign(offer=TABLE.joined == "no"), {}, "copy of the treatment"),
        (TABLE.assign(joined=TABLE.city), {}, "two arms; found 3"),
        (TABLE.assign(opened=HAS_OFFER * (ROWS % 4)), {}, "opened: it hardly varies where offer = no letter"),
        (TABLE, {"instrument": "joined"}, "both the treatment and the instrument"),
        (TABLE, {"instrument": "y"}, "two roles"),
        (TABLE, {"instrument": "ofer"}, "Did you mean 'offer'"),
        (TABLE, {"instrument": "offer=leter"}, "Did you mean 'letter'"),
        (TABLE, {"covariates": ["age", "offer"]}, "never a covariate"),
        (TABLE, {"by": ["offer"]}, "is the instrument. Remove it from --by"),
        (TABLE, {"propensity": ["0.9"]}, "does not agree"),
        (TABLE, {"event": "age", "horizon": 3}, "--event cannot be used with --instrument"),
        (TABLE, {"truth": ["age", "weight"]}, "--truth cannot be used with --instrument"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_instrument_gets_an_error_with_a_remedy(table, options, message):
    with pytest.raises(UsageError, match=message):
        prepare_offers(table, **options)


def test_folds_are_stratified_by_instrument_and_arm():
    study = prepare_offers(TABLE)
    counts = pd.crosstab(2 * study.instrument + study.t, study.parts)
    assert np.ptp(counts.to_numpy(), axis=1).max() <= 1


def test_unit_that_was_assigned_the_instrument_becomes_a_cluster():
    table = TABLE.sort_values("offer").assign(village_id=ROWS // 10)
    assert prepare_offers(table).clusters.max() + 1 == 30


def test_row_order_changes_nothing_and_the_instrument_changes_the_digest():
    table = TABLE[["city", "offer", "joined"]].assign(y=(TABLE.y > 0).astype(int))
    digest = prepare_offers(table, seed=1).compute_digest()
    assert prepare_offers(table.sample(frac=1, random_state=0), seed=1).compute_digest() == digest
    other_offers = table.offer.mask(HAS_OFFER.argmax() == ROWS, "no letter")
    assert prepare_offers(table.assign(offer=other_offers)).compute_digest() != prepare_offers(table).compute_digest()


@pytest.mark.slow
def test_outcomes_that_are_missing_by_instrument_keep_the_effect_of_the_offer():
    """Given the arm, the offer predicts the hidden trait, so a model without the instrument would be biased."""
    rng, table = np.random.default_rng(0), make_instrument_table(3000)
    has_offer = (table.offer == "letter").to_numpy()
    is_missing = rng.random(3000) < np.where(has_offer, 0.1, 0.7 * (table.joined == "yes"))
    study = prepare_offers(table.assign(y=table.y.mask(is_missing)))

    def compute_offer_effect(y):
        return np.nanmean(y[has_offer]) - np.nanmean(y[~has_offer])

    expected = compute_offer_effect(table.y.to_numpy())
    assert compute_offer_effect(study.y) > expected + 0.3
    assert compute_offer_effect(study.pseudo_outcomes.scoring) == pytest.approx(expected, abs=0.06)
