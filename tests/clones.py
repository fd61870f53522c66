"""Temporary Git repositories that hold a copy of the working tree."""

import shutil
import subprocess
from pathlib import Path

from support import ROOT

SOURCE_DIRECTORIES = ("benchmark", "methods", "datasets", "leaderboard")
ROOT_FILES = ("pyproject.toml", "constraints.txt", ".python-version", "README.md", "LICENSE", "Makefile", ".gitignore")


def run_command(*command, status=0, **options):
    """Run a command that must exit with `status`, and return its stdout and stderr."""
    arguments = [str(word) for word in command]
    process = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert process.returncode == status, process.stdout
    return process.stdout


def commit_all(repository, message):
    run_command("git", "add", "-A", cwd=repository)
    run_command(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", message, cwd=repository
    )


def create_clone(without=()):
    clone = Path("clone").resolve()
    for directory in (*SOURCE_DIRECTORIES, "src"):
        ignored = shutil.ignore_patterns("__pycache__", *without)
        shutil.copytree(ROOT / directory, clone / directory, symlinks=True, ignore=ignored)
    for name in ROOT_FILES:
        shutil.copy(ROOT / name, clone)
    run_command("git", "init", "-b", "main", cwd=clone)
    commit_all(clone, "Start")
    return clone
