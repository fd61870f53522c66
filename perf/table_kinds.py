"""Simulated tables with known effects, for measuring bias and coverage."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

THREE_METHODS = ("constant", "ridge:alpha=1,100")
FIVE_METHODS = (*THREE_METHODS, "knn:k=5,30")


def draw_normal_covariates(rng, n):
    return pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde"))


def make_bernoulli_assignment(propensity):
    return lambda rng, x: (rng.random(len(x)) < propensity(x)).astype(int)


def make_rare_assignment(treated_count, logit):
    """Return an assignment that treats exactly `treated_count` rows, preferring those with a high `logit`."""
    return lambda rng, x: np.asarray((logit(x) + rng.gumbel(size=len(x))).rank(ascending=False) <= treated_count, int)


def add_normal_noise(rng, means):
    return means + rng.normal(size=len(means))


def draw_binary_outcomes(rng, means):
    return (rng.random(len(means)) < means).astype(int)


@dataclass(frozen=True)
class TableKind:
    """By default, a confounded table with no effect. `mean` is the baseline's expectation."""

    row_count: int = 600
    draw_covariates: Callable = draw_normal_covariates
    draw_arms: Callable = make_bernoulli_assignment(lambda x: expit(0.8 * x.a - 0.4 * x.c))
    baseline: Callable = lambda x: x.a + np.sin(2 * x.c) + (x.d > 0)
    mean: float = 0.5
    effect: Callable | None = None  # of any arm but 0
    draw_outcomes: Callable = add_normal_noise
    postprocess: Callable = lambda rng, table: table
    options: dict = field(default_factory=dict)
    methods: tuple = FIVE_METHODS

    def draw_table(self, rng):
        x = self.draw_covariates(rng, self.row_count)
        t = np.asarray(self.draw_arms(rng, x))
        means = self.baseline(x) + (0 if self.effect is None else (t > 0) * self.effect(x))
        return self.postprocess(rng, x.assign(t=t, y=self.draw_outcomes(rng, means)))


def draw_school_covariates(rng, n):
    """Return normal covariates, of which two describe a pupil's school of 15."""
    x = draw_normal_covariates(rng, n)
    return x.assign(d=x.d.to_numpy()[x.index // 15], e=x.e.to_numpy()[x.index // 15])


def add_school_effects(rng, table):
    return table.assign(school=table.index // 15, y=table.y + rng.normal(0, 0.5, 40)[table.index // 15])


def draw_categorical_covariates(rng, n):
    return pd.DataFrame(rng.choice(list("abcdefgh"), size=(n, 4)), columns=list("abcd"))


def compute_folded_baseline(x):
    return 2 * x.a.abs()


FOLDED_MEAN = 2 * np.sqrt(2 / np.pi)
KINDS = {
    "varying-effect": TableKind(effect=lambda x: x.b + 0.3),
    "constant-effect": TableKind(effect=lambda x: 0.1),
    "no-effect": TableKind(),
    "duplicates": TableKind(row_count=300, postprocess=lambda rng, table: pd.concat([table, table], ignore_index=True)),
    "hidden-overlap": TableKind(
        draw_arms=lambda rng, x: (x.a.abs() > 0.67).astype(int), baseline=compute_folded_baseline, mean=FOLDED_MEAN
    ),
    "no-overlap": TableKind(
        draw_arms=lambda rng, x: (x.a > 0).astype(int), baseline=compute_folded_baseline, mean=FOLDED_MEAN
    ),
    "rare-arm": TableKind(row_count=1000, draw_arms=make_rare_assignment(12, lambda x: 2.5 * x.a)),
    "rare-events": TableKind(
        row_count=1000,
        draw_arms=make_rare_assignment(100, lambda x: 0 * x.a),
        baseline=lambda x: 0 * x.a + 0.02,
        mean=0.02,
        draw_outcomes=draw_binary_outcomes,
        options={"minimize": True},
    ),
    "clusters": TableKind(
        draw_covariates=draw_school_covariates,
        draw_arms=lambda rng, x: rng.permutation(np.arange(40) % 2)[x.index // 15],
        postprocess=add_school_effects,
        options={"cluster": "school"},
    ),
    "rare-clicks": TableKind(
        row_count=6000,
        draw_covariates=draw_categorical_covariates,
        draw_arms=lambda rng, x: rng.integers(30, size=len(x)),
        baseline=lambda x: np.full(len(x), 0.005),
        mean=0.005,
        draw_outcomes=draw_binary_outcomes,
        postprocess=lambda rng, table: table.assign(p=1 / 30),
        options={"propensity": ["p"]},
        methods=THREE_METHODS,
    ),
    "few-treated": TableKind(
        row_count=4000,
        draw_arms=make_rare_assignment(16, lambda x: 0 * x.a),
        effect=lambda x: 5.0,
        methods=THREE_METHODS,
    ),
}


def draw_survey_sample(rng, table):
    """Sample about a quarter of the rows, preferring a high b and, among the treated, a high outcome."""
    inclusion_probability = 0.1 + 0.5 * expit(table.b + 1.5 * table.t * table.y - 2)
    return table.assign(w=1 / inclusion_probability)[rng.random(len(table)) < inclusion_probability]


@dataclass(frozen=True)
class CensoredDesign:
    """A design of Cui, Kosorok, Sverdrup, Wager and Zhu (2023). `times` gives the event time's distribution."""

    times: Callable
    censoring: Callable
    horizon: float
    propensity: Callable = lambda x: (1 + stats.beta.pdf(x.a, 2, 4)) / 4
    row_count: int = 1000

    @property
    def options(self):
        return {"event": "event", "horizon": self.horizon}

    def draw_covariates(self, rng, n):
        return pd.DataFrame(rng.random((n, 5)), columns=list("abcde"))

    def draw_table(self, rng):
        x = self.draw_covariates(rng, self.row_count)
        t = np.asarray(make_bernoulli_assignment(self.propensity)(rng, x))
        event, censoring = (times(x, t).rvs(len(x), random_state=rng) for times in (self.times, self.censoring))
        return x.assign(t=t, y=np.minimum(event, censoring), event=(event <= censoring).astype(int))

    def effect(self, x):
        """Return the difference in RMST by the midpoint rule, which is exact for integer times."""
        midpoints = (np.arange(60)[:, None] + 0.5) * self.horizon / 60
        return self.horizon * (self.times(x, 1).sf(midpoints) - self.times(x, 0).sf(midpoints)).mean(axis=0)


def build_first_event_distribution(x, t):
    low, root = x.a < 0.5, np.sqrt(x.b)
    return stats.lognorm(
        1, scale=np.exp(-1.85 - 0.8 * low + 0.7 * root + 0.2 * x.c + (0.7 - 0.4 * low - 0.4 * root) * t)
    )


def build_first_censoring_distribution(x, t):
    log_rate = -1.75 - 0.5 * np.sqrt(x.b) + 0.2 * x.c + (1.15 + 0.5 * (x.a < 0.5) - 0.3 * np.sqrt(x.b)) * t
    return stats.weibull_min(2, scale=np.exp(-log_rate / 2))


# The kinds that only analysis_coverage.py uses.
DESIGNS = {
    "confounded": TableKind(row_count=1000, effect=lambda x: x.b + 0.3),
    "confounded-0/1": TableKind(
        row_count=1000,
        baseline=lambda x: 0.2 + 0.4 * expit(2 * x.a),
        effect=lambda x: 0.3 * expit(2 * x.b) - 0.1,
        draw_outcomes=draw_binary_outcomes,
    ),
    "schools": replace(KINDS["clusters"], effect=lambda x: x.b + 0.3),
    "weights": TableKind(
        row_count=4000, effect=lambda x: x.b + 0.3, postprocess=draw_survey_sample, options={"weights": "w"}
    ),
    "censored-1": CensoredDesign(build_first_event_distribution, build_first_censoring_distribution, horizon=1.5),
    "censored-2": CensoredDesign(
        lambda x, t: stats.weibull_min(0.5, scale=np.exp(-2 * (x.a + (x.b - 0.5) * t))),
        lambda x, t: stats.uniform(0, 3),
        horizon=2,
    ),
    "censored-3": CensoredDesign(
        lambda x, t: stats.poisson(x.b**2 + x.c + 6 + 2 * (np.sqrt(x.a) - 0.3) * t),
        lambda x, t: stats.poisson(12 + np.logaddexp(0, x.c)),
        horizon=15,
    ),
    "censored-4": CensoredDesign(
        lambda x, t: stats.poisson(x.b + x.c + np.maximum(x.a - 0.3, 0) * t),
        lambda x, t: stats.poisson(1 + np.logaddexp(0, x.c)),
        horizon=3,
        propensity=lambda x: expit(x.a) * expit(x.b),
    ),
}


@dataclass(frozen=True)
class Scenario:
    """A table as an analyst brings it, with the arm `t`, the outcome `y` and the true ATE of its last arm.

    `options` go to `ctbench.analyze`. If the table is ambiguous, it must stop until `resolution` is added to them.
    With a `group`, the estimand is the effect at that level of `by`.
    """

    generate: Callable
    effect: float = 0.0
    options: dict = field(default_factory=dict)
    resolution: dict = field(default_factory=dict)
    group: str | None = None


def draw_trial(rng, row_count, propensity=0.5):
    """Return a randomised table with no effect, and with an `age` that predicts nothing."""
    table = pd.DataFrame({"age": rng.integers(20, 85, row_count), "t": rng.binomial(1, propensity, row_count)})
    return table.assign(y=rng.standard_normal(row_count))


def draw_multicentre_study(rng, row_count, site_count):
    site = rng.choice(site_count, row_count)
    quality = rng.standard_normal(site_count)[site]
    table = draw_trial(rng, row_count, np.clip(expit(quality), 0.15, 0.85))
    return table.assign(site=np.char.add("centre ", site.astype(str)), y=table.y + quality)


def draw_rollout(rng):
    calendar = pd.date_range("2026-05-04", periods=28)
    day = rng.choice(len(calendar), 4000)
    table = draw_trial(rng, len(day), np.linspace(0.1, 0.9, len(calendar))[day])
    return table.assign(date=calendar[day].astype(str), y=table.y + table.t / 2 - 0.15 * day)


def draw_attrition(rng, missing_probability):
    """Severity modifies the effect, and `missing_probability` takes it and the arm."""
    table = draw_trial(rng, 4000).assign(severity=rng.standard_normal(4000))
    y = table.y + table.severity * (1 + 2 * table.t)
    return table.assign(y=y.mask(rng.binomial(1, missing_probability(table.severity, table.t)) == 1))


def draw_stratified_survey(rng):
    """The rare stratum is sampled at 30 times the rate, and is confounded by `risk`."""
    is_rare, risk = rng.binomial(1, 0.5, 3000), rng.standard_normal(3000)
    table = draw_trial(rng, 3000, expit(is_rare * risk)).drop(columns="age")
    stratum = np.array(["common", "rare"])[is_rare]
    return table.assign(stratum=stratum, risk=risk, w=30 - 29 * is_rare, y=table.y + 2 * is_rare * risk)


def draw_repeated_visits(rng):
    patients = draw_trial(rng, 150).assign(patient_id=rng.choice(np.arange(1000, 9999), 150, replace=False))
    table = patients.merge(pd.DataFrame({"visit": range(1, 13)}), how="cross")
    return table.assign(y=table.y + rng.normal(0, 0.5, len(table)))


def draw_randomised_clinics(rng, sizes):
    clinics = pd.DataFrame(rng.standard_normal((len(sizes), 3)), columns=["beds", "poverty", "y"])
    clinics = clinics.assign(clinic=clinics.index, t=rng.permutation(len(sizes)) % 2)
    table = clinics.loc[clinics.index.repeat(sizes)].reset_index(drop=True)
    patients = draw_trial(rng, len(table))
    return table.assign(age=patients.age, y=table.y / 2 + patients.y)


def draw_network_confounding(rng):
    """One random network with two hidden layers sets both the baseline and the propensity."""
    activations = x = rng.standard_normal((1500, 10))
    for bias_scale in (1, 0):
        weights = rng.standard_normal((activations.shape[1], 32)) * 1.5 / np.sqrt(activations.shape[1])
        activations = np.tanh(activations @ weights + bias_scale * rng.standard_normal(32))
    baseline = stats.zscore(activations @ rng.standard_normal(32))
    table = pd.DataFrame(x).add_prefix("x")
    return table.assign(t=rng.binomial(1, expit(0.7 * baseline)), y=rng.normal(baseline, 0.5))


def draw_heavy_tailed_revenue(rng):
    return draw_trial(rng, 4000, 0.9).assign(y=rng.binomial(1, 0.1, 4000) * np.exp(rng.normal(2, 2, 4000)))


def draw_cell_counts(rng):
    cells = pd.MultiIndex.from_product([list("abcdefgh"), list("xyz"), [0, 1], [0, 1]], names=["area", "app", "t", "y"])
    table = cells.to_frame(index=False)
    probabilities = stats.bernoulli.pmf(table.y, 0.1 + 0.02 * table.t)
    return table.assign(n=rng.multinomial(20_000, probabilities / probabilities.sum()))


def draw_censoring_flag(rng):
    table = draw_trial(rng, 800)
    event_time, last_contact = rng.exponential(10 + 10 * table.t), rng.uniform(2, 30, 800)
    return table.assign(y=np.minimum(event_time, last_contact), CNSR=1 * (last_contact < event_time))


def draw_labelled_arms(rng, labels, effects):
    """The first age is R's NA."""
    table, arm = draw_trial(rng, 1500), rng.choice(len(labels), 1500)
    age = table.age.astype(str).mask(table.index == 0, "NA")
    return table.assign(age=age, t=np.array(labels)[arm], y=table.y + np.array(effects)[arm])


def draw_blank_revenue(rng):
    table = draw_trial(rng, 4000)
    basket = pd.Series(stats.gamma.rvs(9, scale=(50 - 10 * table.t) / 9, random_state=rng))
    return table.assign(y=basket.where(rng.binomial(1, 0.1 + 0.15 * table.t) == 1))


def draw_rare_indicator(rng):
    """An indicator of 0.1% of the rows raises the propensity and, where `age` is high, the outcome."""
    flag = 1 * (rng.permutation(30_000) < 30)
    table = draw_trial(rng, len(flag), 0.5 + 0.3 * flag)
    return table.assign(flag=flag, y=table.y + 40 * flag * (table.age > 50))


SCENARIOS = {
    "sites": Scenario(lambda rng: draw_multicentre_study(rng, 3000, 30), options={"cluster": "site"}),
    "many_sites": Scenario(lambda rng: draw_multicentre_study(rng, 6000, 300)),
    "tiny_sites": Scenario(lambda rng: draw_multicentre_study(rng, 6000, 1200)),
    "ramp_up": Scenario(draw_rollout, 0.5, {"covariates": "date,age"}),
    "dropout": Scenario(lambda rng: draw_attrition(rng, lambda severity, t: expit(2 * severity - 3.65))),
    "dropout_by_arm": Scenario(
        lambda rng: draw_attrition(rng, lambda severity, t: t * expit(1.2 * severity - 1)), options={"propensity": 0.5}
    ),
    "oversampled": Scenario(draw_stratified_survey, options={"weights": "w", "by": "stratum"}, group="rare"),
    "network_confounding": Scenario(draw_network_confounding),
    "panel": Scenario(draw_repeated_visits, options={"exclude": "patient_id"}),
    "cluster_trial": Scenario(lambda rng: draw_randomised_clinics(rng, [41] * 12), options={"cluster": "clinic"}),
    "unequal_clusters": Scenario(
        lambda rng: draw_randomised_clinics(rng, np.clip(40 * np.exp(rng.normal(0, 1.3, 20)), 3, 1500).astype(int)),
        options={"cluster": "clinic", "covariates": "age"},
    ),
    "heavy_tail": Scenario(draw_heavy_tailed_revenue),
    "counts": Scenario(draw_cell_counts, 0.02, {"weights": "n"}, {"weights": None, "frequency_weights": "n"}),
    "cdisc": Scenario(
        draw_censoring_flag,
        20 * stats.expon.cdf(12, scale=20) - 10 * stats.expon.cdf(12, scale=10),
        {"event": "CNSR", "horizon": 12},
        {"event": "CNSR=0"},
    ),
    "na_arm": Scenario(
        lambda rng: draw_labelled_arms(rng, ["placebo", "dobutamine", "NA"], [0, 1, 2]), 2, {}, {"missing": "t=none"}
    ),
    "blank_control": Scenario(
        lambda rng: draw_labelled_arms(rng, ["", "call", "letter"], [0, -1, -0.5]), -0.5, {}, {"control": "blank"}
    ),
    "blank_spend": Scenario(draw_blank_revenue, 5, {}, {"missing_outcomes": "zero"}),
    "rare_indicator": Scenario(draw_rare_indicator),
}
