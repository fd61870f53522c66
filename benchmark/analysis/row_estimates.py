"""Each row's held-out conditional average treatment effects (CATE)."""

import numpy as np

from ctbench.analysis.targeting import prepare_fold
from ctbench.contracts import Floats
from ctbench.registry import Spec
from ctbench.tables.study import PART_COUNT, Study
from ctbench.tuning.search import derive_draw_seed


def cross_fit_effects(study: Study, spec: Spec, seed: int) -> Floats:
    """Return each row's CATE (n × (k − 1)) from the method `spec`, fitted with `seed` on the other folds of `study`.

    They are NaN if the method predicts only a policy.

    Raises:
        RuntimeError: If a fit fails.
    """
    effects = np.full((len(study.y), len(study.arms) - 1), np.nan)
    for fold in range(PART_COUNT):
        is_held_out = study.parts == fold
        prediction = prepare_fold(study, ~is_held_out, is_held_out, derive_draw_seed(seed, fold))(spec)
        if prediction.effects is None:
            break
        effects[is_held_out] = prediction.effects
    return effects
