"""Tiny scores of every method, dataset and scoring path, which catch a forgotten `revision` or `PROTOCOL`.

Run this file to write the pins anew. It refuses to move one whose revision has not been raised.
"""

import ast
import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

import conftest  # noqa: F401  (one thread, as in the tests)
import numpy as np

import ctbench
from ctbench.contracts import Model
from ctbench.contracts.parameters import get_parameter_values
from ctbench.contracts.record import PROTOCOL
from ctbench.methods.neural import method as neural_method
from ctbench.methods.neural import trainer
from ctbench.methods.stacking.members import MEMBERS
from ctbench.methods.tarnet import TARNet
from ctbench.problems import find_problem
from ctbench.registry import DATASET, METHOD, find_plugin, list_plugins, resolve_specs
from ctbench.registry.discovery import get_revision
from ctbench.runner.compute import compute_block
from ctbench.runner.plan import make_plan
from ctbench.runner.requests import Request
from support import ROOT, SMALL_SPECS

PIN_DIRECTORY = Path(__file__).parent
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 2e-3, 1e-6
MAX_TRAINING_STEPS = 100
ADAM_EPSILON = 1e-2
PROJECTION_COUNT = 4

# Between them: both goals, every kind of outcome, less being better, known propensities, many arms and thin overlap.
PROBLEMS = (
    "synthetic:n=200:d=4:confounding=3",
    "costs:n=200",
    "nsabp:n=300:kappa=4",
    "synthetic:n=300:d=3:arms=3:confounding=8:goal=policy",
    "colon",
)
PROBLEMS_BY_SETTING = {
    ctbench.Sample: PROBLEMS,
    ctbench.SurvivalSample: ("cui:n=300:test_rows=100", "xu:n=300:test_rows=100"),
    ctbench.DoseSample: ("vcnet:design=simulated",),
    ctbench.InstrumentSample: ("athey_wager:n=300",),
}
# For each setting, the method and the dataset on which its tuning losses are pinned.
TUNING_PATHS = {
    ctbench.Sample: ("ridge", "synthetic:n=200:confounding=3"),
    ctbench.DoseSample: ("dose_q_learning", "zhu:n=200"),
    ctbench.InstrumentSample: ("two_stage_least_squares", "athey_wager:n=300"),
}
SCORING_PATHS = {
    **{
        f"tuned on {loss}": (*path, loss)
        for sample_type, path in TUNING_PATHS.items()
        for loss in find_problem(sample_type).losses
    },
    "censored survival": ("cox_t_learner", "cui:n=300:test_rows=100", None),
    "pseudo-outcomes": ("ridge", "xu:n=300:test_rows=100", None),
    "tuned on cross-entropy": ("poem", "synthetic:n=300:d=3:arms=3:confounding=8:goal=policy", "cross-entropy"),
    "intervals": ("hurdle:resamples=20", "costs:n=200", None),
    "policies": ("lr", "nsabp:n=400", None),
    "the logging policy": ("logging", "nsabp:n=400", None),
    "a real trial": ("ridge", "colon", None),
    "a real trial with clusters": ("ridge", "star", None),
}
SCORED_DIRECTORIES = (
    "methods",
    "datasets",
    *(f"benchmark/{package}" for package in ("contracts", "estimation", "problems", "tuning")),
)


@contextmanager
def stabilize_training():
    """Train networks so that rounding errors stay small: for fewer steps, and with a larger epsilon in Adam.

    Adam divides a gradient by its own magnitude plus epsilon. The auto-encoder starts at zero reconstruction error,
    where the gradient is rounding error, and the usual epsilon turns that into full steps in arbitrary directions.
    The values that are replaced here are pinned in constants.json.
    """

    def train_briefly(members, device):
        schedules = [replace(member.schedule, max_steps=MAX_TRAINING_STEPS) for member in members]
        return trainer.train_members([replace(m, schedule=s) for m, s in zip(members, schedules, strict=True)], device)

    with (
        mock.patch.object(neural_method, "train_members", train_briefly),
        mock.patch.object(trainer, "EPSILON", ADAM_EPSILON),
    ):
        yield


def summarize_array(values):
    """Return the mean, the standard deviation and fixed cosine projections, which also detect signs and order."""
    flat = np.ravel(values).astype(float)
    basis = np.cos(np.outer(np.arange(1, PROJECTION_COUNT + 1), np.arange(len(flat)) ** 2))
    projections = basis @ (flat - flat.mean()) / np.sqrt(len(flat))
    return [float(f"{statistic:.7g}") for statistic in (flat.mean(), flat.std(), *projections)]


@cache
def load_problem(spec):
    return ctbench.load(spec, 2)


def compute_method_pin(name, transform_rows=lambda rows: rows):
    """Return the method's defaults, search space and predictions. `transform_rows` maps each training sample."""
    cls = find_plugin(name, METHOD).load()
    pinned = {
        "defaults": get_parameter_values(cls()),
        "search_space": {key: repr(d) for key, d in cls.search_space.items()},
    }
    if cls.external:  # its environment is too large to build here, so its requirements stand for its predictions
        return {"revision": get_revision(name, METHOD), "pinned": pinned | {"software": cls.external.description}}
    if name == "ensemble":  # its members take defaults from other methods, and SMALL leaves the slow ones out
        members = (
            method for member in MEMBERS.values() for method in (member.build_for_fold(), member.build_for_refit(4))
        )
        pinned["members"] = json.dumps([get_parameter_values(method) for method in (*members, TARNet())])
    for spec in PROBLEMS_BY_SETTING[cls.sample_type]:
        draw = load_problem(spec)
        rows = transform_rows(draw.train.take(np.arange(min(len(draw.train), 150))))
        if cls.limits.get_skip_reason(rows.n_arms, len(rows), rows.outcome_kind):
            continue
        method = resolve_specs(SMALL_SPECS.get(name, name), METHOD)[0].build()
        with stabilize_training():
            model = Model.fit(method, rows, draw.validation if cls.early_stopping else None, seed=1)
        prediction = model.predict(draw.test.x[:40], intervals=True)
        arrays = {"policy": prediction.policy} if prediction.effects is None else {"effects": prediction.effects}
        if bounds := prediction.intervals:
            arrays |= {"widths": bounds.high - bounds.low, "ate_widths": bounds.average_high - bounds.average_low}
        pinned[spec] = {key: summarize_array(array) for key, array in arrays.items()}
    return {"revision": get_revision(name, METHOD), "pinned": pinned}


def compute_dataset_pin(name):
    dataset = find_plugin(name, DATASET).load()()
    checksums = [dataset.draw(number).compute_checksum() for number in range(1, dataset.designs_in_turn() + 1)]
    pinned = {"defaults": get_parameter_values(dataset), "ranked_by": dataset.ranked_by(), "checksums": checksums}
    return {"revision": get_revision(name, DATASET), "pinned": pinned}


def compute_scoring_pin(name):
    method, dataset, loss = SCORING_PATHS[name]
    (block,) = make_plan([Request([method], [dataset], "2-2", trials=8, tune_on=loss)], timeout=60).blocks
    with stabilize_training():
        (record,) = compute_block(block, "cpu", lambda fits, grace: None)
    assert record.status == "ok", record.error
    row_summaries = {f"rows of {key}": summarize_array(rows) for key, rows in record.rows.items()}
    # The method's and the dataset's own revisions may move these numbers too.
    revision = [PROTOCOL, *record.revisions.values()]
    return {"revision": revision, "pinned": record.metrics | record.params | row_summaries}


def collect_constants(root=ROOT):
    """Return every named numeric constant in the code behind a score. Some act only on tables too large to test."""
    constants = {}
    for path in sorted(file for directory in SCORED_DIRECTORIES for file in (root / directory).rglob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
                has_numbers = any(type(getattr(leaf, "value", None)) in (int, float) for leaf in ast.walk(node.value))
                if name.isupper() and has_numbers and name != "PROTOCOL":
                    constants[f"{path.relative_to(root)}: {name}"] = ast.unparse(node.value)
    return constants


def diff_constants(old, new):
    """Describe each constant that was changed, removed or added. A renamed one is both removed and added."""
    return [
        f"{name}: {old.get(name, 'undefined')} -> {new.get(name, 'undefined')}"
        for name in sorted(old | new)
        if old.get(name) != new.get(name)
    ]


GROUPS = {
    "methods": (compute_method_pin, sorted(set(list_plugins(METHOD)) - {"logging"}), "its `revision`"),
    "datasets": (compute_dataset_pin, sorted(list_plugins(DATASET)), "its `revision`"),
    "scoring": (compute_scoring_pin, list(SCORING_PATHS), "PROTOCOL, in benchmark/contracts/record.py"),
}


def read_pins(group):
    path = PIN_DIRECTORY / f"{group}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def find_changed_keys(old, new):
    """Return the keys of `old` whose values differ in `new`. A new key, such as a further metric, outdates nothing."""
    return [key for key in old if key not in new or not is_unchanged(old[key], new[key], exact=key == "defaults")]


def is_unchanged(old, new, *, exact):
    """Compare a summary as one vector, so that an entry near zero has the same tolerance as the others."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_unchanged(old[key], new[key], exact=exact) for key in old)
    if exact or not np.asarray(old).dtype == np.asarray(new).dtype == float or np.shape(old) != np.shape(new):
        return old == new
    return np.linalg.norm(np.subtract(new, old)) <= RELATIVE_TOLERANCE * np.linalg.norm(old) + ABSOLUTE_TOLERANCE


def write_pins(selection):
    """Write the constants, and the pins of the selected names and groups (default: all). Return any refusals."""
    refusals = []
    for group, (compute_pin, names, revision_name) in GROUPS.items():
        pins = {name: pin for name, pin in read_pins(group).items() if name in names}
        for name in (name for name in names if name in selection or group in selection or not selection):
            old, new = pins.get(name), compute_pin(name)
            is_same_revision = old and old["revision"] == new["revision"]
            if is_same_revision and (changed_keys := find_changed_keys(old["pinned"], new["pinned"])):
                refusals.append(f"{name} has changed in {', '.join(changed_keys)}. Raise {revision_name} first.")
            else:
                pins[name] = new
        lines = (f"{json.dumps(name)}: {json.dumps(pin)}" for name, pin in sorted(pins.items()))
        (PIN_DIRECTORY / f"{group}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (PIN_DIRECTORY / "constants.json").write_text(json.dumps(collect_constants(), indent=0) + "\n")
    return "\n".join(refusals)


if __name__ == "__main__":
    sys.exit(write_pins(sys.argv[1:]) or None)
