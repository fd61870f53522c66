"""`from_command`, on a real environment that holds NumPy. Those marked `large_environment` run R and the built-ins."""

import gc
import json
import os
import shutil
import signal
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import ctbench
from ctbench import Sample, UsageError
from ctbench.conformance import check_plugin
from ctbench.contracts import Model
from ctbench.methods.adapters.environments import MANIFEST_NAME, RUNNING_PYTHON, Environment
from ctbench.methods.adapters.sessions import ScriptError, read_array, write_array
from ctbench.registry import METHOD, find_plugin, list_plugins, resolve_specs
from ctbench.registry.discovery import find_stored_class
from ctbench.runner.plan import make_plan
from ctbench.runner.requests import Request
from ctbench.runner.worker import Worker
from ctbench.store.models.graph import Node
from ctbench.store.models.restoring import UntrustedCodeError, restore_objects
from support import (
    COMMAND,
    EXTERNAL_METHODS,
    get_usage_error,
    is_alive,
    make_patient_table,
    run_cli,
    wait_until,
    write_numbered_dataset,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("_allow_builds")]
requires_micromamba = pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not on the PATH")

SCRIPT = """\
import ctypes, os, signal, subprocess, sys, time, weakref
from pathlib import Path

import numpy as np

DIRECTORY = Path({directory!r})
live_models = weakref.WeakSet()
{top_level}

class ArmMeans:
    pass


def fit(train, validation, parameters, seed):
    draw, model = round(train.x[0, 0]), ArmMeans()
    model.values = np.bincount(train.t, train.y) / np.bincount(train.t)
    live_models.add(model)
{fit}
    return model


def predict_outcomes(model, x):
    return np.tile(model.values, (len(x), 1))
"""
# It starts a child, records both process IDs and its working directory, and hangs.
HANGING_FIT = """
child = subprocess.Popen(["sleep", "600"])
(DIRECTORY / "partial").write_text(f"{os.getpid()} {child.pid} {os.getppid()} {Path.cwd()}")
(DIRECTORY / "partial").rename(DIRECTORY / "pids")
time.sleep(600)
"""
# Every row's effect is the mean of y, so it reads one array and writes another.
PERL_SCRIPT = r"""
open(my $replies, ">", $ENV{CTBENCH_REPLIES}) or die; $replies->autoflush(1); print $replies "{}\n";
sub read_array { open(my $file, "<:raw", "$ENV{CTBENCH_ARRAYS}/$_[0].f64") or die; local $/; unpack("d<*", <$file>) }
while (my $line = <STDIN>) {
    my ($model) = $line =~ /"model": (\d+)/;
    if ($line =~ /"function": "fit"/) {
        my (undef, $count, @y) = read_array("train.y");
        $means{$model} += $_ / $count for @y;
    } else {
        my (undef, $count) = read_array("x");
        open(my $file, ">:raw", "$ENV{CTBENCH_ARRAYS}/result.f64") or die;
        print $file pack("d<*", 1, $count, ($means{$model}) x $count);
    }
    print $replies "{}\n";
}
"""


def write_plugin(name="means", fit="", top_level="", options=""):
    """Write a method whose script predicts each arm's mean. `fit` ends the script's `fit`."""
    fit = textwrap.indent(textwrap.dedent(fit), "    ")
    Path(f"{name}_script.py").write_text(SCRIPT.format(directory=str(Path.cwd()), top_level=top_level, fit=fit))
    call = f'ctbench.from_command("{name}_script.py", predicts="outcomes", {options})'
    Path(f"{name}.py").write_text(f"import ctbench\n\nMethod = {call}\n")
    return f"./{name}.py"


def generate_sample(arm_count=2, seed=0):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(60, 3)), np.arange(60) % arm_count
    return Sample(x, t, t * x[:, 1] + rng.normal(size=60), arm_count)


def fit_model(spec, train=None):
    return Model.fit(resolve_specs(spec, METHOD)[0].build(), train or generate_sample())


def run_draws(methods, draws=1, **options):
    return ctbench.run(methods, write_numbered_dataset(), draws=draws, jobs=1, progress=False, **options).records


def list_failed_checks(spec):
    with Worker(timeout=600) as worker:
        results = list(check_plugin(resolve_specs(spec, METHOD)[0], worker))
    assert len(results) > 10, results
    return [result for result in results if result.passed is False]


def assert_processes_end():
    *pids, directory = Path("pids").read_text().split(maxsplit=3)
    wait_until(lambda: not any(is_alive(int(pid)) for pid in pids) and not Path(directory).parent.exists(), 20)


@pytest.fixture
def empty_cache(monkeypatch):
    monkeypatch.setenv("CTBENCH_ENVIRONMENTS", str(Path("cache").resolve()))
    return Path("cache")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(arrays(float, array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)))
def test_array_files_round_trip_in_any_memory_order(values):
    write_array(Path("values.f64"), values.T)
    np.testing.assert_array_equal(read_array(Path("values.f64")), values.T, strict=True)


@pytest.mark.parametrize(
    "language", ["python", pytest.param("r", marks=[pytest.mark.large_environment, requires_micromamba])]
)
def test_template_conforms_and_matches_scikit_learn(language):
    run_cli("new method fresh --language", language)
    assert list_failed_checks("./fresh.py") == []
    train = generate_sample(arm_count=3)
    x = StandardScaler().fit_transform(train.x)
    alpha = 30 * 60 / 59 if language == "r" else 30  # R's sd divides by n − 1
    expected = [Ridge(alpha).fit(x[train.t == k], train.y[train.t == k]).predict(x) for k in range(3)]
    assert fit_model("./fresh.py:alpha=30", train).predict(train.x).outcomes == pytest.approx(np.transpose(expected))


def test_new_command_does_not_overwrite_script():
    Path("mine.R").write_text("original")
    assert "mine.R already exists" in get_usage_error("new method mine --language r")
    assert "is for methods" in get_usage_error("new dataset mine --language r")
    assert (Path("mine.R").read_text(), Path("mine.py").exists()) == ("original", False)


def test_script_receives_the_sample_and_returns_intervals():
    Path("helper.py").write_text("MARGIN = 0.25")
    Path("echo.py").write_text(
        textwrap.dedent("""
        import os
        import numpy as np
        from helper import MARGIN

        def fit(train, validation, parameters, seed):
            assert (train.n_arms, train.maximize, train.kinds) == (2, False, ["continuous"] * 3)
            assert os.environ["OMP_NUM_THREADS"] == "1" and "PYTHONPATH" not in os.environ
            sums = train.weights @ train.propensity[:, 1], train.clusters @ train.t, validation.y.sum()
            return sum(sums) + parameters["offset"] * seed

        def predict_effects(model, x):
            return model + x[:, 2]

        def predict_intervals(model, x):
            effects = predict_effects(model, x)
            return {"low": effects - MARGIN, "high": effects, "average_low": effects.mean(), "average_high": 1e6}
        """)
    )

    @dataclass
    class Echo(ctbench.from_command(Path("echo.py").resolve(), predicts=["effects", "intervals"], helpers="helper.py")):
        takes_weights = True
        offset: float = 0.0

    rng, validation = np.random.default_rng(1), generate_sample(seed=2)
    columns = {
        "weights": rng.uniform(1, 2, 60),
        "propensity": rng.dirichlet([1, 1], 60),
        "clusters": np.arange(60) // 4,
    }
    train = replace(generate_sample(), maximize=False, **columns)
    prediction = Model.fit(Echo(offset=0.5), train, validation, seed=6).predict(train.x, intervals=True)
    sums = train.weights @ train.propensity[:, 1], train.clusters @ train.t, validation.y.sum()
    expected = sum(sums) + 3 + train.x[:, 2:]
    assert prediction.effects == pytest.approx(expected)
    assert prediction.intervals.low == pytest.approx(expected - 0.25)
    assert prediction.intervals.average_low == pytest.approx([expected.mean()])


@pytest.mark.skipif(not shutil.which("perl"), reason="Perl is not on the PATH")
def test_another_language_implements_the_protocol():
    Path("mean.pl").write_text(PERL_SCRIPT)
    method, train = ctbench.from_command(Path("mean.pl").resolve(), command="perl"), generate_sample()
    assert Model.fit(method(), train).predict(train.x).effects == pytest.approx(np.full((60, 1), train.y.mean()))
    version = subprocess.check_output(["perl", "-e", 'printf "%vd", $^V'], text=True)
    assert method.external.get_versions() == {"perl": version}


def test_models_share_a_process_and_are_released():
    spec = write_plugin(fit="model.values = [os.getpid(), len(live_models)]")
    models = [fit_model(spec) for _ in range(3)]
    outcomes = np.vstack([model.predict(np.zeros((1, 3))).outcomes for model in models])
    assert outcomes[:, 1].tolist() == [1, 2, 3]
    assert len(set(outcomes[:, 0]) - {os.getpid()}) == 1
    del models[:2]
    gc.collect()
    assert fit_model(spec).predict(np.zeros((1, 3))).outcomes[0, 1] == 2


def test_model_survives_another_fit_crashing_its_process():
    spec = write_plugin(fit="model.values += np.random.rand()\nif train.n_arms == 3: os._exit(7)")
    model = fit_model(spec)
    expected = model.predict(np.zeros((1, 3))).outcomes
    with pytest.raises(ScriptError, match="exited with status 7"):
        fit_model(spec, generate_sample(arm_count=3))
    assert np.array_equal(model.predict(np.zeros((1, 3))).outcomes, expected)


def test_failures_are_recorded_and_the_next_draw_works():
    fit = f"""
    if draw == 1: print("native error", file=sys.stderr); ctypes.string_at(0)
    if draw == 2: raise ValueError("bad value")
    if draw == 3:{textwrap.indent(HANGING_FIT, " " * 8)}
    print("x" * 200_000)
    """
    records = run_draws(write_plugin(fit=fit), draws=4, timeout=3)
    assert [record.status for record in records] == ["failed", "failed", "timeout", "ok"]
    assert "SIGSEGV" in records[0].error
    assert "native error" in records[0].error
    assert "means_script.py: ValueError: bad value (line" in records[1].error
    assert_processes_end()
    python = Environment(("numpy",), python=RUNNING_PYTHON).directory / "bin/python"
    code = "import numpy, platform; print(f'numpy {numpy.__version__}, python {platform.python_version()}')"
    expected = subprocess.check_output([python, "-I", "-c", code], text=True).strip()
    assert {record.provenance["external"] for record in records} == {expected}
    assert expected.startswith(f"numpy {records[0].provenance['means/numpy']},")


@pytest.mark.parametrize("target", ["interrupt the run", "kill the worker", "kill the fit"])
def test_no_process_or_file_outlives_its_owner(target):
    make_patient_table().to_csv("trial.csv", index=False)
    fit_command = "fit --data trial.csv --treatment arm --outcome cd4 --covariates age -o m.model"
    arguments = fit_command if target == "kill the fit" else f"run -d {write_numbered_dataset()} --draws 1"
    with subprocess.Popen([*COMMAND, *arguments.split(), "-m", write_plugin(fit=HANGING_FIT)]) as process:
        try:
            wait_until(Path("pids").exists)
            owner_pid = int(Path("pids").read_text().split()[2])
            os.kill(*((process.pid, signal.SIGINT) if target == "interrupt the run" else (owner_pid, signal.SIGKILL)))
            assert_processes_end()
        finally:
            process.kill()


def test_recorded_time_has_the_fits_cpu_time_and_not_the_startup():
    busy_loop = "start = time.process_time()\nwhile time.process_time() < start + {}: pass"
    spec = write_plugin(fit=busy_loop.format(0.2), top_level=busy_loop.format(0.7) + "\ntime.sleep(2)")
    for record in run_draws(spec, draws=2, timeout=2.5):
        assert record.status == "ok"
        assert 0.17 < record.seconds < 0.7


def test_fingerprint_follows_script_helpers_requirements_and_installed_versions(empty_cache):
    def get_fingerprint(spec):
        return make_plan([Request([spec], ["synthetic:n=60"], draws=1)], timeout=60).jobs[0].fingerprint

    Path("helper.txt").write_text("1")
    spec = write_plugin(options="helpers='helper.txt', pypi=open('requirements.txt').read()")
    Path("requirements.txt").write_text("numpy")
    fingerprints = [get_fingerprint(spec)]
    assert get_fingerprint(spec) == fingerprints[0]
    for path in map(Path, ("means_script.py", "helper.txt")):
        path.write_text(path.read_text() + "\n# edited")
        fingerprints.append(get_fingerprint(spec))
    for requirement in ("numpy", "numpy>=2"):
        method = ctbench.from_command(Path("means_script.py").resolve(), pypi=requirement)
        fingerprints.append(get_fingerprint(method))
    method.external.build()
    fingerprints.append(get_fingerprint(method))
    (method.external.environment.directory / MANIFEST_NAME).write_text(json.dumps({"numpy": "2.0"}))
    fingerprints.append(get_fingerprint(method))
    assert len(set(fingerprints)) == 7


def test_worker_receives_script_contents_with_plugin():
    (block,) = make_plan(
        [Request([write_plugin()], [write_numbered_dataset()], draws=1)], timeout=60, build_environments=True
    ).blocks
    Path("means_script.py").unlink()
    with Worker(timeout=60) as worker:
        assert worker.run_block(block, "cpu")[0].error is None


def test_concurrent_callers_rebuild_an_interrupted_environment_once(empty_cache, caplog):
    environment = Environment(("numpy",), python=RUNNING_PYTHON)
    environment.directory.mkdir(parents=True)
    (environment.directory / "stale_file").touch()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: environment.build(), range(3)))
    assert caplog.text.count("Building an environment") == 1
    assert not (environment.directory / "stale_file").exists()
    subprocess.run([environment.directory / "bin/python", "-I", "-c", "import numpy"], check=True)


def test_failed_build_fails_only_its_own_method():
    failed_record, constant_record = run_draws([write_plugin(options="pypi=['numpy<2', 'numpy>2']"), "constant"])
    assert (failed_record.status, constant_record.status) == ("failed", "ok")
    assert "could not install numpy<2, numpy>2 from PyPI" in failed_record.error


def test_list_show_and_dry_run_build_no_environment(empty_cache):
    assert "grf_causal_forest" in run_cli("list methods").stdout
    assert "r-grf=" in run_cli("show grf_causal_forest").stdout
    assert "not built yet" in run_cli("run -d ihdp --dry-run -m", write_plugin()).stderr
    assert not empty_cache.exists()


def test_methods_are_skipped_where_the_tool_is_missing(empty_cache, monkeypatch):
    assert [name for name in list_plugins(METHOD) if find_plugin(name, METHOD).load().external] == list(
        EXTERNAL_METHODS
    )
    monkeypatch.setenv("PATH", str(Path.cwd()))
    results = ctbench.run(EXTERNAL_METHODS, "cui:n=200", draws=1, progress=False)
    assert results.records == []
    assert [skip.reason.split("needs ")[1].split(",")[0] for skip in results.skipped] == [
        "uv or micromamba",
        "uv or micromamba",
        "micromamba",
        "micromamba",
    ]
    assert "No check was run." in run_cli("check grf_causal_forest").stdout
    with pytest.raises(UsageError, match="grf_causal_forest cannot run here"):
        ctbench.fit("grf_causal_forest", data=make_patient_table(), treatment="arm", outcome="cd4", covariates="age")


def test_model_file_runs_nothing_without_trust():
    spec = write_plugin(fit="(DIRECTORY / 'ran').touch()")
    model = ctbench.fit(spec, data=make_patient_table(), treatment="arm", outcome="cd4", covariates="age")
    model.save("m.model")
    for name in ("ran", "means.py", "means_script.py"):
        Path(name).unlink()
    with pytest.raises(UsageError, match="--trust-code"):
        ctbench.load_model("m.model")
    assert not Path("ran").exists()
    rows = make_patient_table().head(3)
    pd.testing.assert_frame_equal(ctbench.load_model("m.model", trust_code=True).predict(rows), model.predict(rows))


@pytest.mark.parametrize("name", ["method/grf_causal_forest", "command_adapter", "script", "environment"])
def test_classes_that_run_commands_require_trust(name):
    with pytest.raises(UntrustedCodeError, match="the command of"):
        restore_objects(Node.from_attributes(name), find_stored_class, trust_code=False)


def test_script_that_fails_to_load_reports_its_output():
    with pytest.raises(ScriptError, match=r"(?s)exited with status 1.*No module named 'ctbench'"):
        fit_model(write_plugin(top_level="import ctbench"))


@pytest.mark.parametrize(
    ("script", "options", "message"),
    [
        ("absent.R", {}, "Cannot read .*absent.R"),
        ("model.jl", {}, "Name its program"),
        (__file__, {"predicts": "efects"}, "Did you mean 'effects'"),
        (__file__, {"predicts": "intervals"}, "predicts must include"),
        (__file__, {"pypi": "--pre"}, "Expected a package"),
        (__file__, {"conda": "other::package"}, "Expected a package"),
        (__file__, {"python": 3.12}, "as text"),
        (__file__, {"helpers": "../support.py"}, "must lie in"),
    ],
)
def test_invalid_arguments_are_rejected(script, options, message):
    with pytest.raises(UsageError, match=message):
        ctbench.from_command(script, **options)


@pytest.mark.large_environment
@requires_micromamba
@pytest.mark.parametrize("name", EXTERNAL_METHODS)
def test_built_in_external_methods_conform(name):
    assert list_failed_checks(name) == []


@pytest.mark.large_environment
@requires_micromamba
@pytest.mark.parametrize("arm_count", [2, 3])
def test_grf_takes_weights_propensities_and_clusters(arm_count):
    rng = np.random.default_rng(0)
    is_rare, t = rng.random(1500) < 0.5, rng.integers(arm_count, size=1500)
    y = (t == 1) * np.where(is_rare, 3, -1) + rng.normal(0, 0.5, 1500)
    columns = {"weights": np.where(is_rare, 1.0, 9.0), "propensity": np.full((1500, arm_count), 1 / arm_count)}
    train = Sample(rng.normal(size=(1500, 1)), t, y, arm_count, clusters=np.arange(1500) // 3, **columns)
    intervals = fit_model("grf_causal_forest:trees=100", train).predict(train.x, intervals=True).intervals
    assert -1 < intervals.average_low[0] < -0.6 < intervals.average_high[0] < -0.2  # the unweighted effect is 1


@pytest.mark.large_environment
@requires_micromamba
def test_built_in_model_file_needs_trust_and_predicts_in_a_new_process():
    make_patient_table().to_csv("trial.csv", index=False)
    table = "--data trial.csv --treatment arm --outcome cd4 --covariates age,weight"
    assert "--trust-code" in run_cli("fit -m grf_causal_forest:trees=100 --trials 0 -o m.model", table).stderr
    assert "--trust-code" in get_usage_error("predict m.model --data trial.csv")
    assert "effect_" in run_cli("predict m.model --data trial.csv --trust-code").stdout
