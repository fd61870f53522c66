"""The interface between the problem settings and the rest of the harness."""

import subprocess
import sys

import pytest

import ctbench
from ctbench import problems
from ctbench.problems.discrete_arms import DiscreteArms
from ctbench.problems.interface import DrawScorer, Loss, Metric, Problem, Scores
from ctbench.runner import compute
from ctbench.runner.plan import make_plan
from ctbench.runner.requests import Request

DATASET = "synthetic:n=100"


class StubScorer(DrawScorer):
    """Its metric is a model's mean effect. Its nuisance predictions are a single number."""

    validation_nuisance = test_nuisance = 3.0

    def score(self, model):
        return Scores({"mean_effect": float(model.predict(self.draw.test.x).effects.mean())})

    def compute_traits(self):
        return {"stub": 1}

    score_logging_policy = compute_hindsight = collect_predictions = None


class StubProblem(Problem):
    name, sample_type = "stubs", ctbench.Sample
    metrics = {"mean_effect": Metric("mean effect", "effects", "higher")}
    losses = {"distance": Loss(lambda prediction, target: abs(prediction.effects[:, 0] - target), "effects")}
    default_losses = {"effects": "distance"}

    def get_default_metric(self, draw):
        return "mean_effect"

    def build_scorer(self, draw, ranked_by):
        return StubScorer(draw, ranked_by)

    def get_skip_reason(self, method, goal, shapes):
        return "it is naive" if method.naive else None


@pytest.fixture
def _stub_problem(monkeypatch):
    monkeypatch.setattr(problems, "PROBLEMS", (StubProblem(),))
    monkeypatch.setitem(problems.LOSSES, "distance", StubProblem.losses["distance"])
    monkeypatch.setattr(compute, "_scorers", {})


@pytest.mark.usefixtures("_stub_problem")
def test_runner_and_tuner_serve_another_setting():
    (block,) = make_plan([Request(["knn"], [DATASET], draws=1, trials=2)], timeout=60).blocks
    (record,) = compute.compute_block(block, "cpu", lambda fit_count, grace_seconds: None)
    assert (record.status, record.ranked_by, record.settings.tune_on) == ("ok", "mean_effect", "distance")
    assert (list(record.metrics), record.traits, record.fits) == (["mean_effect"], {"stub": 1}, 3)
    assert "failed_trials" not in record.diagnostics


@pytest.mark.usefixtures("_stub_problem")
def test_unsupported_method_and_loss_of_another_setting_are_skipped():
    plan = make_plan([Request(["constant", "knn"], [DATASET], tune_on="r-loss")], timeout=60)
    assert [skip.reason for skip in plan.skips] == ["it is naive", "the r-loss loss does not apply to stubs"]


def test_problem_is_found_from_the_draw():
    draw = ctbench.load(DATASET)
    assert isinstance(problems.find_problem(type(draw.train)), DiscreteArms)
    with pytest.raises(TypeError, match="of type list, fit no problem setting: discrete arms"):
        problems.find_problem(list)


@pytest.mark.slow
def test_metric_table_imports_no_slow_library():
    script = "import sys; from ctbench.problems import METRICS; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "ctbench.problems" in modules
    assert not {"scipy", "sklearn", "torch", "pandas"} & set(modules)
