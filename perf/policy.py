"""`ponet` against obp's NNPolicyLearner, on 5,600 rows of 25 covariates with six arms.

First install the peer apart from the project:
pip install --no-deps --target .scratch/peers obp==0.4.1 seaborn
"""

import sys
from dataclasses import replace

from common import QUICK, measure_cpu_time, select_size  # isort: skip

import numpy as np

import ctbench
from ctbench.contracts import Model
from ctbench.estimation.nuisance import NuisanceModels
from ctbench.methods.ponet import Ponet


def fit_obp_policy(draw, objective):
    """Return obp's CPU seconds and recommended arms, given the harness's propensity scores and outcome predictions."""
    from obp import ope
    from obp.policy import NNPolicyLearner

    rows, nuisance = draw.train, NuisanceModels(draw.train).predict(draw.train)
    learner = NNPolicyLearner(
        rows.n_arms, dim_context=rows.x.shape[1], random_state=0, max_iter=select_size(200, 1),
        off_policy_objective=getattr(ope, objective)().estimate_policy_value_tensor,
    )  # fmt: skip
    seconds, _ = measure_cpu_time(
        lambda: learner.fit(rows.x, rows.t, rows.y, nuisance.received_propensity, nuisance.outcomes[:, :, None])
    )
    return seconds, learner.predict(draw.test.x)[:, :, 0].argmax(axis=1)


def add_noise_covariates(draw):
    """Return the draw with its 14 covariates standardised, and 11 more of noise."""
    rng, center, scale = np.random.default_rng(0), draw.train.x.mean(axis=0), draw.train.x.std(axis=0)
    parts = {name: getattr(draw, name) for name in ("train", "validation", "test")}
    wide_x = {
        name: np.hstack([(part.x - center) / scale, rng.normal(size=(len(part), 11))]) for name, part in parts.items()
    }
    return replace(draw, **{name: replace(part, x=wide_x[name], kinds=()) for name, part in parts.items()})


def compute_accuracy(recommended, draws):
    return np.mean([arms == draw.truth.test.argmax(axis=1) for arms, draw in zip(recommended, draws, strict=True)])


draws = [
    add_noise_covariates(ctbench.load(f"nsabp:n={select_size(10_000, 500)}", number))
    for number in range(301, 301 + select_size(3, 1))
]
models, fits = zip(
    *(
        Model.prepare_fit(Ponet(), draw.train, draw.validation, seed)
        for seed in range(select_size(6, 1))
        for draw in draws
    ),
    strict=True,
)
stacked_seconds = measure_cpu_time(lambda: Ponet.fit_many(fits))[0] / len(fits)
single_seconds = measure_cpu_time(lambda: Model.fit(Ponet(), draws[0].train, draws[0].validation))[0]
ponet_accuracy = compute_accuracy(
    [model.predict(draw.test.x).recommended_arms for model, draw in zip(models, draws, strict=False)], draws
)
print(
    f"ponet: {stacked_seconds:.2f} s a fit in a stack of {len(fits)}, {single_seconds:.2f} s alone; "
    f"accuracy {ponet_accuracy:.1%}"
)
try:
    for objective in ("InverseProbabilityWeighting", "DoublyRobust"):
        seconds, recommended = zip(*(fit_obp_policy(draw, objective) for draw in draws), strict=True)
        stack_ratio, single_ratio = np.mean(seconds) / [stacked_seconds, single_seconds]
        ratios = f"{stack_ratio:.0f}× the stack's (target 10×), {single_ratio:.0f}× a single fit's"
        print(
            f"obp, {objective}: {np.mean(seconds):.1f} s, {ratios}; accuracy {compute_accuracy(recommended, draws):.1%}"
        )
except ModuleNotFoundError:
    print(__doc__)
    sys.exit(not QUICK)
