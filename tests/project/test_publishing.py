"""The leaderboard workflow's steps: `make shard`, `make merge` and the commit."""

import re
import shutil
from pathlib import Path

import pytest

from clones import commit_all, create_clone, run_command
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.site.markdown import build_markdown_files
from ctbench.store.exchange import read_records
from support import ROOT, make_series

PUBLISHED_FILES = (
    "README.md", "leaderboard/README.md", "leaderboard/boards/a.md", "leaderboard/figures/a.svg",
    "leaderboard/results/a/b.jsonl",
)  # fmt: skip


@pytest.mark.slow
def test_shard_and_merge_publish_from_fresh_clone_and_environment(monkeypatch):
    for name in ("PYTHONPATH", "MAKEFLAGS", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "0")  # only the imported modules are compiled
    monkeypatch.setenv("CTBENCH_DATA", str(Path("data").resolve()))
    clone = create_clone(without=["results"])
    shard = ["make", "shard", "SHARD=1", "SHARDS=1", "ONLY=--method constant -d ihdp -d acic2016 -d colon --draws 1"]

    run_command(*shard, cwd=clone)
    (clone / ".scratch/shards/2.db").write_text("a shard that was damaged")
    assert "Left out 2.db" in run_command("make", "merge", cwd=clone)
    records = read_records(clone / "leaderboard/results")
    assert {record.status for record in records} == {"ok"}
    assert {"ihdp", "acic2016", "colon"} <= {record.dataset for record in records}
    assert "| constant " in (clone / "leaderboard/README.md").read_text()
    assert "| constant " in (clone / "leaderboard/boards/ihdp.md").read_text()
    readme = (clone / "README.md").read_text()
    assert "Nothing is published on the test families yet." in readme  # one method beats no other
    assert "| `deeptreat" not in readme
    assert (clone / ".scratch/site/methods/constant.html").exists()

    assert "0 cached, 0 to run" in run_command(*shard, cwd=clone)


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


@pytest.fixture
def origin():
    """A remote, with a maintainer's clone and the commit job's shallow, detached checkout."""
    origin = Path("origin.git").resolve()
    run_command("git", "init", "--bare", "-b", "main", origin)
    run_command("git", "clone", origin, "maintainer")
    stale_files = ["leaderboard/results/a/outdated.jsonl", "leaderboard/boards/gone.md"]
    old_files = dict.fromkeys([*PUBLISHED_FILES, *stale_files], "intro\n\n\nold\n")
    write_files(Path("maintainer"), old_files)
    commit_all("maintainer", "Start")
    run_command("git", "push", "origin", "HEAD:main", cwd="maintainer")
    run_command("git", "clone", "--depth=1", origin.as_uri(), "job")
    run_command("git", "checkout", "--detach", cwd="job")
    write_files(Path("merged"), dict.fromkeys([*PUBLISHED_FILES, "Makefile"], "intro\n\n\nnew\n"))
    return origin


def run_commit_script(status=0):
    return run_command(ROOT / ".github/commit-leaderboard", "../merged", cwd="job", status=status)


def test_commit_script_rebases_onto_newer_commits(origin):
    write_files(Path("maintainer"), {"README.md": "better intro\n\n\nold\n"})
    commit_all("maintainer", "Edit the README meanwhile")
    run_command("git", "push", "origin", "HEAD:main", cwd="maintainer")
    run_commit_script()
    assert run_command("git", "show", "main:README.md", cwd=origin) == "better intro\n\n\nnew\n"
    assert run_command("git", "ls-tree", "-r", "--name-only", "main", cwd=origin).split() == list(PUBLISHED_FILES)


def test_rejected_push_fails_with_remedy(origin):
    write_files(origin, {"hooks/pre-receive": "#!/bin/sh\nexit 1\n"})
    (origin / "hooks/pre-receive").chmod(0o755)
    assert "Let this workflow push to main" in run_commit_script(status=1)


def test_unchanged_leaderboard_is_not_committed(origin):
    shutil.rmtree("merged")
    shutil.copytree("maintainer", "merged")
    run_commit_script()
    assert run_command("git", "rev-list", "--count", "main", cwd=origin) == "1\n"


@pytest.mark.parametrize("name", ["Makefile", ".github/workflows/leaderboard.yml", ".github/workflows/review.yml"])
def test_each_step_names_every_published_directory(name):
    written_directories = {
        path.partition("/")[0] for path in build_markdown_files(build_boards(make_series("a", [1, 2])))
    }
    assert [
        part for part in [*written_directories, "results"] if f"leaderboard/{part}" not in (ROOT / name).read_text()
    ] == []


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH.")
def test_workflows_pass_actionlint():
    assert run_command("actionlint", *sorted((ROOT / ".github/workflows").glob("*.yml"))) == ""


def test_each_attempt_deploys_a_pages_artifact_with_its_own_name():
    workflow = (ROOT / ".github/workflows/leaderboard.yml").read_text()
    (name,) = re.findall(r"upload-pages-artifact@.*\s+with:\s+name: (.*)", workflow)
    assert "github.run_attempt" in name
    assert f"pages-artifact: {name}\n" in workflow
    assert "artifact_name: ${{ needs.merge.outputs.pages-artifact }}" in workflow
