"""The coverage of the confidence intervals of `ctbench analyze`, on simulated tables.

Arguments select tables: `--tables N`, `--first-seed N`, and the names of kinds. The method is `ridge`, which is quick.
The scenarios and `lalonde` go through `ctbench.analyze`, with the method `constant`.
"""

from common import parse_table_selection  # isort: skip

import logging
from collections import Counter, defaultdict
from unittest.mock import patch

import numpy as np
from table_kinds import DESIGNS, KINDS, SCENARIOS

import ctbench
from ctbench.analysis.average_effects import estimate_arm_effects
from ctbench.analysis.heterogeneity import estimate_subgroup_effects
from ctbench.analysis.policy_evaluation import compute_budget_curve, evaluate_personalization
from ctbench.analysis.scores import AIPWScores, IntervalEstimate
from ctbench.analysis.targeting import fit_targeting
from ctbench.contracts import Objective
from ctbench.datasets.real.packaged import load_r_dataset
from ctbench.methods.ridge import Ridge
from ctbench.registry import METHOD, resolve_specs
from ctbench.tables.encoding import Encoder
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from ctbench.tables.study import Groups

HARD_KINDS = ("duplicates", "hidden-overlap", "no-overlap", "rare-arm", "rare-events", "rare-clicks", "few-treated")
ALL_KINDS = DESIGNS | {name: KINDS[name] for name in ("no-effect", *HARD_KINDS)}
POPULATION_SIZE, BUDGET = 40_000, 0.3
MAX_LALONDE_RUNS = 6


def estimate_on_table(name, population, true_effects, methods, seed):
    """Yield each estimand's name, its estimate and its true value."""
    kind = ALL_KINDS[name]
    table = kind.draw_table(np.random.default_rng(seed))
    study = prepare_study(table, TableOptions("t", "y", budget=BUDGET, **kind.options), skip_leakage_checks=True)
    rows = np.arange(len(study.y))
    sample = study.build_scoring_sample(rows, Encoder.from_covariates(study.covariates), rows)
    aipw_scores = AIPWScores.from_sample(sample, study.parts, getattr(kind, "horizon", None), lambda: None)
    for arm in range(1, sample.n_arms):
        yield "average effect", estimate_arm_effects(arm, aipw_scores).ate, true_effects.mean()
    if name in HARD_KINDS:
        return

    median = population.b.median()
    halves = Groups((table.b > median).to_numpy(int), [False, True])
    for group in estimate_subgroup_effects({"b": halves}, aipw_scores):
        yield "groups", group.effect, true_effects[(population.b > median) == group.level].mean()
    with patch.object(Ridge, "fit", autospec=True, side_effect=Ridge.fit) as fit:  # only to see each fold's model
        targeting, _ = fit_targeting(study, aipw_scores, methods, seed, lambda step: None)
    fold_models = [call.args[0] for call in fit.call_args_list]
    predicted = (np.diff(model.predict_outcomes(population.to_numpy())) for model in fold_models)
    treated = np.mean(
        [Objective(budget=BUDGET).recommend_arms(predicted_effects) for predicted_effects in predicted], axis=0
    )
    budget_result = compute_budget_curve(targeting)
    yield "budgeted gain", budget_result.gain, np.mean(treated * true_effects)
    yield "over random", budget_result.over_random, np.mean(treated * (true_effects - true_effects.mean()))
    if name == "no-effect":
        yield "personalising", evaluate_personalization(targeting).verdict, None


def report_kind(name, seeds):
    kind, methods = ALL_KINDS[name], resolve_specs("ridge", METHOD)
    population = kind.draw_covariates(np.random.default_rng(0), POPULATION_SIZE) if name not in HARD_KINDS else range(1)
    true_effects = np.zeros(len(population)) + (np.asarray(kind.effect(population)) if kind.effect else 0)
    status_counts = defaultdict(Counter)
    for seed in seeds:
        for estimand, estimate, truth in estimate_on_table(name, population, true_effects, methods, seed):
            if isinstance(estimate, IntervalEstimate):
                status_counts[estimand]["cover" if estimate.low <= truth <= estimate.high else "miss"] += 1
            else:
                status_counts[estimand][estimate if isinstance(estimate, str) else "withheld"] += 1
    lines = [
        f"{estimand} " + ", ".join(f"{status} {count / counts.total():.1%}" for status, count in sorted(counts.items()))
        for estimand, counts in status_counts.items()
    ]
    print(f"{name}: {'; '.join(lines)}", flush=True)


def analyze_table(table, options):
    """Return the analysis as JSON holds it, or None if it stops."""
    defaults = {"treatment": "t", "outcome": "y", "covariates": "all", "methods": "constant", "progress": False}
    try:
        return ctbench.analyze(table, **defaults | options).to_dict()
    except ctbench.UsageError:
        return None


def report_scenario(name, seeds):
    scenario, counts, intervals = SCENARIOS[name], Counter(), []
    for seed in seeds:
        table = scenario.generate(np.random.default_rng(seed))
        if scenario.resolution:
            counts["asked first"] += analyze_table(table, scenario.options) is None
        result = analyze_table(table, scenario.options | scenario.resolution)
        if result is None:
            counts["stopped"] += 1
            continue
        effect = next((group for group in result["groups"] if group["level"] == scenario.group), result["effects"][-1])
        if effect["estimate"] is None:
            counts["withheld"] += 1
            continue
        counts["cover" if effect["low"] <= scenario.effect <= effect["high"] else "miss"] += 1
        intervals.append((effect["estimate"] - scenario.effect, (effect["high"] - effect["low"]) / 2))
    summary = ", ".join(f"{status} {count / len(seeds):.1%}" for status, count in sorted(counts.items()))
    if intervals:
        errors, half_widths = np.transpose(intervals)
        summary += (
            f"; bias {errors.mean():.3g}, standard deviation {errors.std():.3g}, mean half-width "
            f"{half_widths.mean():.3g}, half-width that covers 95% {np.quantile(np.abs(errors), 0.95):.3g}"
        )
    print(f"{name}: {summary}", flush=True)


def report_lalonde(seeds):
    """Print the range of the ATT in the NSW's treated rows with PSID controls, over row orders and over seeds."""
    table = load_r_dataset("DAAG/nsw74psid1").rename(columns={"trt": "t", "re78": "y"})
    variations = {
        "row orders": [(table.sample(frac=1, random_state=seed), {}) for seed in seeds],
        "seeds": [(table, {"seed": seed}) for seed in seeds],
    }
    for variation, runs in variations.items():
        estimates = [analyze_table(*run)["effects"][0]["on_treated"]["estimate"] for run in runs]
        reported = [estimate for estimate in estimates if estimate is not None] or [np.nan]
        summary = f"ATT from {min(reported):.0f} to {max(reported):.0f}, withheld in {estimates.count(None)}"
        print(f"lalonde: {summary}, over {len(runs)} {variation}", flush=True)


if __name__ == "__main__":
    logging.getLogger("ctbench").setLevel(logging.ERROR)
    for name, seeds in parse_table_selection(
        [*ALL_KINDS, *SCENARIOS, "lalonde"], quick_kinds=["weights", "censored-4", "cdisc"]
    ):
        if name == "lalonde":
            report_lalonde(seeds[:MAX_LALONDE_RUNS])
        else:
            (report_scenario if name in SCENARIOS else report_kind)(name, seeds)
