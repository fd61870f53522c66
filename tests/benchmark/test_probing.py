"""The times of `--dry-run`. Plugins sleep, which sets a floor on a fit's time; perf/dry_run.py measures accuracy."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

import ctbench
from ctbench.runner import probing
from ctbench.runner.compute import DRAW_GRACE_SECONDS, IMPORT_GRACE_SECONDS
from ctbench.runner.plan import make_plan
from ctbench.runner.probing import BlockTiming, Step, TimeEstimate
from ctbench.runner.requests import Request
from ctbench.runner.run import DryRun, RunOptions, prepare_run
from support import is_alive, write_numbered_dataset, write_plugin

LOG_PID = "with open('pids', 'a') as file: print(os.getpid(), file=file)"


def plan_dry_run(methods, budget=60, draws=100):
    request = Request(methods, [write_numbered_dataset()], draws)
    with prepare_run([request], RunOptions(Path("ctbench.db"), jobs=1), DryRun(lambda series: None, budget)) as run:
        return run.plan


def make_jobs(method, datasets=("synthetic:n=300",), trials=12):
    return make_plan([Request([method], datasets, draws=10, trials=trials)], timeout=60).jobs


@pytest.mark.slow
def test_fits_are_timed_in_a_worker_and_not_stored():
    plan = plan_dry_run([write_plugin("sleeper", f"{LOG_PID}\ntime.sleep(0.1)", body="cost = 1e6")])
    assert 0.1 < plan.jobs[0].seconds_per_draw < 100
    pids = list(map(int, Path("pids").read_text().split()))
    assert 2 <= len(pids) <= 1 + probing.MAX_WARM_DRAWS
    assert os.getpid() not in pids
    assert not is_alive(pids[0])
    assert not Path("ctbench.db").exists()


@pytest.mark.slow
def test_stored_time_or_zero_budget_prevents_probing():
    spec = write_plugin("logger", LOG_PID)
    assert "Guessed from `cost`" in plan_dry_run([spec], budget=0).timing_notes[0]
    (record,) = ctbench.run(spec, write_numbered_dataset(), draws=1, progress=False).records
    assert plan_dry_run([spec]).jobs[0].seconds_per_draw == record.seconds
    assert len(Path("pids").read_text().split()) == 1
    with pytest.raises(ctbench.UsageError, match="--timing-budget must be"):
        plan_dry_run([spec], budget=-1)


@pytest.mark.slow
def test_crash_and_hang_are_reported_and_other_methods_are_timed():
    request = Request(
        [write_plugin("crash", "os._exit(3)"), write_plugin("hang", "time.sleep(600)"), "constant"],
        [write_numbered_dataset()],
    )
    plan = probing.probe_plan(make_plan([request], timeout=60), budget=200, timeout=1, worker_count=1)
    crash_note, hang_note = plan.timing_notes
    assert "crash failed on numbered while it was timed: The worker exited with status 3" in crash_note
    assert "A fit of hang on numbered was stopped" in hang_note


@pytest.mark.slow
def test_timing_budget_stops_a_hang():
    (note,) = plan_dry_run([write_plugin("hang", "time.sleep(600)")], budget=1.5).timing_notes
    assert "--timing-budget" in note


@pytest.mark.slow
def test_long_search_is_stopped_between_fits():
    (job,) = make_jobs("ridge", trials=5000)
    steps = []
    result = probing._probe_block(probing.Block(job, (1,)), 0, 3, lambda *step: steps.append(step))
    assert result == (False, None)
    assert steps.count((1, 0.0)) == 3


def test_startup_time_is_not_multiplied_by_the_draw_count():
    (job,) = make_jobs("constant")
    load, draw, score = Step(1, IMPORT_GRACE_SECONDS, 2.0), Step(1, DRAW_GRACE_SECONDS, 0.25), Step(1, 0, 0.05)
    cold = BlockTiming([1], [load, Step(1, DRAW_GRACE_SECONDS, 1.25), Step(1, 0, 5.1), score], is_complete=True)
    warm = BlockTiming([2, 3], [draw, draw, *[Step(1, 0, 0.1), score] * 2], is_complete=True)
    estimate = probing._estimate_job(job, [cold, warm])
    assert vars(estimate) == pytest.approx(vars(TimeEstimate(0.15, 0.25, startup_seconds=2 + 1 + 5)))


def test_partial_search_is_extrapolated_without_warm_up_time():
    (job,) = make_jobs("ridge")
    timing = BlockTiming([1], [Step(1, 0, seconds) for seconds in (9.0, 2.0, 2.0)], is_complete=False)
    assert vars(probing._estimate_job(job, [timing])) == pytest.approx(vars(TimeEstimate(13 * 2, 0, startup_seconds=7)))


def test_unprobed_dataset_scales_the_measured_time_by_size():
    small, large = make_jobs("ridge", ["synthetic:n=1000,8000"])
    other = replace(small, method=make_jobs("constant")[0].method)
    estimates = probing._extrapolate_estimates({small: TimeEstimate(3.0)}, [small, large, other])
    assert estimates.keys() == {small, large}
    assert estimates[large].method_seconds == pytest.approx(3 * 8**0.7, rel=0.01)
