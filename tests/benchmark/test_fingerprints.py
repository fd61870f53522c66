"""The store's key, which changes with any edit, and the key of published records, which changes with a revision."""

import json
import os
import shutil
from pathlib import Path

import pytest

import ctbench
from ctbench.registry import METHOD, find_plugin, resolve_specs
from ctbench.runner.fingerprints import get_harness_sources
from ctbench.runner.plan import make_plan
from ctbench.runner.requests import Request
from support import ROOT, run_cli, write_numbered_dataset, write_plugin


@pytest.fixture
def editable_package(monkeypatch):
    """Commands run a copy of the package, which has no published records and can be edited."""
    shutil.copytree(ROOT / "src/ctbench", "site/ctbench", ignore=shutil.ignore_patterns("results", "README.md"))
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)


def edit_source(file, old, new):
    path = Path("site/ctbench", file)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.usefixtures("editable_package")
@pytest.mark.slow
def test_any_edit_invalidates_the_store_but_only_a_revision_outdates_published_records():
    command = "run -m constant -d synthetic:n=60 --draws 2 --jobs 1"
    run_cli(command)
    run_cli("publish site/ctbench/leaderboard")
    assert "2 cached, 0 to run" in run_cli(f"{command} --dry-run").stdout

    edit_source("problems/discrete_arms/metrics.py", "import numpy as np\n", "import numpy as np  # a comment\n")
    edit_source("methods/constant.py", "import numpy as np\n", "import numpy as np  # a comment\n")
    assert "0 cached, 2 to run" in run_cli(f"{command} --dry-run").stdout
    assert "0 cached, 1 to run" in run_cli(f"{command} --due --draws 3").stderr
    run_cli("publish site/ctbench/leaderboard")
    (row,) = json.loads(run_cli("leaderboard --published --format json").stdout)
    assert (row["draws"], row.get("outdated")) == (3, None)

    edit_source("datasets/synthetic.py", "EXPLORATION = 0.1", "EXPLORATION = 0.9")
    assert "2 to run" in run_cli(f"{command} --due --dry-run").stdout
    edit_source("datasets/synthetic.py", "EXPLORATION = 0.9", "EXPLORATION = 0.1")
    edit_source("methods/constant.py", '    name = "constant"\n', '    name = "constant"\n    revision = 99\n')
    assert "2 to run" in run_cli(f"{command} --due --dry-run").stdout


@pytest.mark.parametrize(("method", "file"), [("poem", "weights.py"), ("t_learner", "folds.py"), ("knn", "knn.py")])
@pytest.mark.slow
def test_method_fingerprint_covers_imported_harness_modules(method, file, monkeypatch):
    original, read_bytes = find_plugin(method, METHOD).fingerprint, Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + (b"X = 1" if path.name == file else b""))
    assert find_plugin(method, METHOD).fingerprint != original


def test_harness_fingerprint_covers_the_scorer_and_losses_but_not_the_conformance_checks():
    modules = {name.removeprefix("ctbench.problems.discrete_arms.") for name in get_harness_sources().files}
    assert {"scorer", "metrics", "held_out", "losses"} <= modules
    assert not {"checks", "simulations"} & modules


def plan_fingerprint(method):
    return make_plan([Request([method], ["synthetic:n=60"], draws=1)], timeout=60).jobs[0].fingerprint


def test_fingerprint_changes_with_input_files():
    reader = write_plugin("reader", body='def input_files(self): return ["weights.txt", Path("checkpoints")]')
    Path("checkpoints/deep").mkdir(parents=True)
    with pytest.raises(ctbench.UsageError, match=r"reads weights\.txt, which does not exist"):
        plan_fingerprint(reader)
    fingerprints = []
    for file, text in [("weights.txt", "1"), ("weights.txt", "22"), ("checkpoints/deep/a", "1"), ("weights.txt", "22")]:
        Path(file).write_text(text)
        fingerprints.append(plan_fingerprint(reader))
    assert len(set(fingerprints)) == 3
    assert fingerprints[2] == fingerprints[3]


def test_plugin_libraries_include_those_of_an_adapter_that_it_uses():
    Path("wrapped.py").write_text("import ctbench as cb\ndef later(): return cb.from_sklearn\nclass A(cb.Method): pass")
    assert "sklearn" in resolve_specs("wrapped.py", METHOD)[0].plugin.libraries
    assert "sklearn" not in resolve_specs(write_plugin("plain"), METHOD)[0].plugin.libraries


@pytest.mark.slow
def test_record_holds_revisions_and_traits():
    randomized, confounded = ctbench.run(
        "constant", "synthetic:n=2000:effect=constant:confounding=0,8", draws="901-901", jobs=1
    )
    assert randomized.revisions.keys() == {"method", "dataset"}
    assert randomized.development
    assert (randomized.traits["rows"], randomized.traits["covariates"], randomized.traits["arms"]) == (1400, 10, 2)
    assert (randomized.traits["overlap"], randomized.traits["effect_variation"]) == (1, 0)
    assert randomized.traits["smallest_arm"] == pytest.approx(0.5, abs=0.04)
    assert 0.1 < confounded.traits["overlap"] < 0.3
    (plugin_record,) = ctbench.run("constant", write_numbered_dataset(), draws=1)
    assert (plugin_record.revisions, plugin_record.development) == ({}, False)
