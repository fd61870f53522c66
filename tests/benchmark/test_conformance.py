from pathlib import Path

import pytest

from ctbench.conformance import check_plugin
from ctbench.registry import DATASET, METHOD, list_plugins, resolve_specs
from ctbench.runner.worker import Worker
from support import IN_PROCESS_METHODS, SMALL_SPECS, get_usage_error, run_cli, write_numbered_dataset, write_plugin

pytestmark = pytest.mark.slow

DISTRIBUTION_IMPORT = "from optuna.distributions import IntDistribution"
NAIVE = "naive = True"  # the plugins predict each arm's mean
ADAPTER_IMPORTS = """import ctbench
from econml.dml import LinearDML
from econml.grf import CausalForest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
"""
FAULTY_METHODS = {
    "shape": ("right shapes", {"body": "def predict_outcomes(self, x): return np.zeros(len(x))"}),
    "infinite": ("finite", {"fit": "self.means[1] = np.inf"}),
    "unnormalised_policy": (
        "probabilities",
        {"body": "def predict_policy(self, x): return np.tile([1.0, 2.0], (len(x), 1))"},
    ),
    "crash": ("right shapes", {"fit": "ctypes.string_at(0)"}),
    "unseeded": ("same seed", {"fit": "self.means += np.random.normal(0, 0.001, train.n_arms)"}),
    "mutates_sample": ("unchanged", {"fit": "train.x[:] -= 1"}),
    "mutates_x": ("unchanged", {"body": "def predict_outcomes(self, x): x *= 0; return x[:, :1] + self.means"}),
    "batch_dependent": (
        "rows beside",
        {"body": "def predict_outcomes(self, x): return x[:, :1] - x[:, 0].mean() + self.means"},
    ),
    "dose": (
        "dose",
        {"fit": "self.means = np.polyval(np.polyfit(train.t, train.y, 1), range(train.n_arms))", "body": NAIVE},
    ),
    "misses_effect": ("planted", {"fit": "self.means[:] = train.y.mean()"}),
    "spurious_effect": ("null", {"fit": "self.means[1] += 1.5 * (abs(self.means[1] - self.means[0]) < 0.3)"}),
    "unadjusted": ("Confounding", {}),
    "small_arm": ("ten rows", {"fit": "assert np.bincount(train.t).min() > 10", "body": NAIVE}),
    "unregularised": ("ten rows", {"fit": "self.means[1] += 9 * (np.sum(train.t) < 20)", "body": NAIVE}),
    "uses_constant_column": (
        "constant in training",
        {"body": f"{NAIVE}\ndef predict_outcomes(self, x): return self.means + 0.01 * x[:, -1:]"},
    ),
    "uncentred": ("Units", {"fit": "self.means *= 0.999", "body": NAIVE}),
    "single_precision": (
        "Units",
        {"fit": "self.means[1] *= len(set(train.x[:, 1].astype('float32'))) > 9", "body": NAIVE},
    ),
    "always_maximizes": (
        "less is better",
        {"body": "def predict_policy(self, x): return np.eye(len(self.means))[[self.means.argmax()] * len(x)]"},
    ),
    "corner": (
        "corners",
        {
            "fit": "1 / self.k",
            "body": f"{NAIVE}\nsearch_space = {{'k': IntDistribution(0, 5)}}\nk: int = 1",
            "imports": DISTRIBUTION_IMPORT,
        },
    ),
}


class InProcessWorker:
    """Runs the checks of a plugin that cannot crash in this process, which has already imported its libraries."""

    def call(self, function):
        return function(lambda fit_count, grace_seconds: None)


@pytest.fixture(scope="module")
def worker():
    with Worker(timeout=200) as shared_worker:
        yield shared_worker


def list_failures(spec_text, kind, worker):
    verdicts = list(check_plugin(resolve_specs(spec_text, kind)[0], worker))
    assert verdicts
    return [verdict for verdict in verdicts if verdict.passed is False]


@pytest.mark.parametrize("name", [*IN_PROCESS_METHODS, "logging"])
def test_built_in_method_passes_all_checks(name):
    assert list_failures(SMALL_SPECS.get(name, name), METHOD, InProcessWorker()) == []


@pytest.mark.parametrize("name", list_plugins(DATASET))
def test_built_in_dataset_passes_all_checks(name):
    assert list_failures(name, DATASET, InProcessWorker()) == []


@pytest.mark.parametrize("name", FAULTY_METHODS)
def test_faulty_method_first_fails_the_expected_check(name, worker):
    title, plugin_source = FAULTY_METHODS[name]
    verdicts = check_plugin(resolve_specs(write_plugin(name, **plugin_source), METHOD)[0], worker)
    first_failure = next(verdict for verdict in verdicts if verdict.passed is False)
    assert title in first_failure.title
    assert len(first_failure.detail) > 40


def test_method_template_passes_all_checks():
    run_cli("new method fresh")
    assert list_failures("./fresh.py", METHOD, InProcessWorker()) == []


@pytest.mark.parametrize(
    ("old", "new", "title"),
    [
        ("default_rng(number)", "default_rng()", "number alone"),
        ("outcomes, rng)", "outcomes[:, ::-1], rng)", "truth agrees"),
    ],
)
def test_faulty_dataset_fails_only_the_expected_check(old, new, title, worker):
    Path("faulty.py").write_text(Path(write_numbered_dataset()).read_text().replace(old, new).replace("60", "600"))
    assert [title in verdict.title for verdict in list_failures("faulty.py", DATASET, worker)] == [True]


@pytest.mark.parametrize(
    "adapter_call",
    [
        "from_sklearn(ExtraTreesRegressor(10), search_space={'min_samples_leaf': IntDistribution(1, 9)})",
        "from_econml(LinearDML(model_y=Ridge(), model_t=LogisticRegression()))",
        "from_econml(CausalForest(20, n_jobs=1))",
    ],
    ids=["sklearn", "econml", "grf"],
)
def test_adapted_estimator_passes_all_checks(adapter_call):
    Path("adapted.py").write_text(f"{ADAPTER_IMPORTS}{DISTRIBUTION_IMPORT}\nAdapted = ctbench.{adapter_call}\n")
    assert list_failures("adapted.py", METHOD, InProcessWorker()) == []


def test_check_command_reports_failures_and_new_command_overwrites_nothing():
    assert (
        "FAIL A planted effect"
        in run_cli("check", write_plugin("misses_effect", **FAULTY_METHODS["misses_effect"][1]), status=1).stdout
    )
    original_source = Path("misses_effect.py").read_text()
    assert "already exists" in get_usage_error("new method misses_effect")
    assert "clashes" in get_usage_error("new method ridge")
    assert "cannot name" in get_usage_error("new dataset 2-fast")
    assert Path("misses_effect.py").read_text() == original_source
