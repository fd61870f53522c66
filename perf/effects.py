"""`tarnet` and `ensemble` against CATENets' TARNet, on draws of IHDP at 90/10 that nothing was developed on.

First install the peer apart from the project:
pip install --no-deps --target .scratch/peers catenets==0.2.4 loguru gdown beautifulsoup4 soupsieve
"""

import sys

from common import QUICK, measure_cpu_time, select_size  # isort: skip

import numpy as np

import ctbench
from ctbench.contracts import Model
from ctbench.methods.ensemble import Ensemble
from ctbench.methods.tarnet import TARNet

draws = [ctbench.load("ihdp:test=0.1", number) for number in range(401, 401 + select_size(10, 1))]


def time_fits(fit, predict):
    """Return the mean CPU seconds of `fit(draw)`, and the effects that `predict(model, x)` gives on each draw."""
    seconds, models = zip(*(measure_cpu_time(lambda draw=draw: fit(draw)) for draw in draws), strict=True)
    return np.mean(seconds), [predict(model, draw.test.x) for model, draw in zip(models, draws, strict=True)]


def predict_effects(model, x):
    return model.predict(x).effects


def time_stacked_fits():
    """Fit six seeds on each of five draws at a time, as in a round of tuning. The first seed is scored."""
    prepared = [Model.prepare_fit(TARNet(), draw.train, draw.validation, seed) for draw in draws for seed in range(6)]
    fits = [fit for _, fit in prepared]
    seconds, _ = measure_cpu_time(
        lambda: [TARNet.fit_many(fits[start : start + 30]) for start in range(0, len(fits), 30)]
    )
    pairs = zip(prepared[::6], draws, strict=True)
    return seconds / len(fits), [predict_effects(model, draw.test.x) for (model, _), draw in pairs]


def fit_peer(draw):
    """Fit CATENets' TARNet, which holds out rows by itself, without the batch normalisation that harms its score."""
    from catenets.models.torch import TARNet as Peer

    rows = draw.train.join(draw.validation)
    return Peer(rows.x.shape[1], batch_norm=False, **select_size({}, {"n_iter": 1})).fit(rows.x, rows.y, rows.t)


def fit_ensemble(draw):
    return Model.fit(
        Ensemble(**select_size({}, {"folds": 2, "without": "terms+trees"})), draw.train.join(draw.validation)
    )


def print_result(name, seconds, effects, remark=""):
    truths = (np.diff(draw.truth.test) for draw in draws)
    pehe = np.mean([np.sqrt(np.mean((predicted - true) ** 2)) for predicted, true in zip(effects, truths, strict=True)])
    print(f"{name:18} {seconds:6.3f} s a fit, root PEHE {pehe:.3f}  {remark}")


results = {
    "tarnet, alone": time_fits(lambda draw: Model.fit(TARNet(), draw.train, draw.validation), predict_effects),
    "tarnet, in a stack": time_stacked_fits(),
    "ensemble": time_fits(fit_ensemble, predict_effects),
}
try:
    import catenets.models.torch as _  # noqa: F401  (its import is no part of a fit)
except ModuleNotFoundError:
    print(__doc__)
    sys.exit(not QUICK)
peer = time_fits(fit_peer, lambda model, x: model.predict(x).detach().numpy().reshape(-1, 1))
print_result("CATENets' TARNet", *peer)
for name, (seconds, effects) in results.items():
    print_result(name, seconds, effects, f"{peer[0] / seconds:.1f}× as fast")
print("Targets: tarnet in a stack at least 20× as fast, and ensemble at least 0.5×.")
