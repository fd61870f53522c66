"""The command line, called in this process: these tests concern its options and messages, not its start-up."""

import gc
import json
import logging
import os
import shlex
import sys

import pytest

from ctbench.cli import main


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """A function that runs a `ctbench` command line, checks its exit status, and returns its `out` and `err`."""
    logger, gc_threshold = logging.getLogger("ctbench"), gc.get_threshold()
    log_level = logger.level
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", logger.propagate)

    def run_command(command, status=0):
        monkeypatch.setattr(sys, "argv", ["ctbench", *shlex.split(command.strip().removeprefix("ctbench "))])
        capfd.readouterr()
        stdout_descriptor = os.dup(1)  # a command that prints results redirects descriptor 1 permanently
        try:
            with pytest.raises(SystemExit) as exit_info:
                main()
        finally:
            os.dup2(stdout_descriptor, 1)
            os.close(stdout_descriptor)
        output = capfd.readouterr()
        assert exit_info.value.code == status, output
        return output

    yield run_command
    logger.setLevel(log_level)
    gc.set_threshold(*gc_threshold)


@pytest.fixture
def get_cli_error(run_cli):
    """A function that returns the message of a command that must exit with status 2 and print nothing else."""

    def get_error(command):
        output = run_cli(command, status=2)
        assert output.out == ""
        return output.err

    return get_error


@pytest.fixture
def analyze_csv(run_cli):
    """A function that saves a table with the columns `arm` and `y` as CSV, and returns `ctbench analyze --json`."""

    def analyze(table, options=""):
        table.to_csv("t.csv", index=False)
        command = "analyze --data t.csv --treatment arm --outcome y --covariates all -m constant --json"
        return json.loads(run_cli(f"{command} {options}").out)

    return analyze
