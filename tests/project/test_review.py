import os
import re
import sys
from pathlib import Path

import pytest

import ctbench
from clones import commit_all, create_clone, run_command
from ctbench.store.exchange import write_records
from support import ROOT, run_cli

pytestmark = pytest.mark.slow


def run_review(clone, status=0, base="HEAD~1"):
    """Run `make review` with the clone's code in this environment, and return its output."""
    make_variables = [f"BIN={Path(sys.executable).parent}", "READY=", f"BASE={base}", "REVIEW_DRAWS=2"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(clone / "src"), str(ROOT / "tests/startup")])}
    return run_command("make", "review", *make_variables, cwd=clone, env=environment, status=status)


def test_review_checks_changed_plugins_and_rejects_submitted_records():
    clone = create_clone(without=["results"])
    published = ctbench.run("constant", "ihdp", draws=2, jobs=1)
    write_records(published, clone / "leaderboard/results/ihdp/constant.jsonl")
    commit_all(clone, "Add records")
    assert "after the merge" in run_review(clone, status=2)

    run_cli("new method clone/methods/newcomer")
    commit_all(clone, "Add a method")
    assert "All checks passed" in run_review(clone)
    summary = (clone / ".scratch/review/report.md").read_text()
    assert "| newcomer |" in summary
    assert "| constant " in summary


def test_workflow_ignores_records_committed_to_main_after_the_pull_request_opened():
    workflow = (ROOT / ".github/workflows/review.yml").read_text()
    (base,) = re.findall(r"run: make review BASE=(\S+)", workflow)
    clone = create_clone(without=["results"])
    run_command("git", "switch", "--create", "feature", cwd=clone)
    (clone / "notes.md").write_text("A change.")
    commit_all(clone, "Add notes")
    run_command("git", "switch", "main", cwd=clone)
    (clone / "leaderboard/README.md").write_text("New results.")
    commit_all(clone, "Update the leaderboard")
    run_command(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "merge", "--no-edit", "feature", cwd=clone
    )
    (depth,) = re.findall(r"fetch-depth: (\d+)", workflow)
    run_command("git", "clone", f"--depth={depth}", clone.as_uri(), "checkout")
    checkout = Path("checkout").resolve()
    assert "after the merge" not in run_review(checkout, base=base)
    assert "no common ancestor" in run_review(checkout, status=2, base="missing-branch")
