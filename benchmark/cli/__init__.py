"""The command line. Commands import what they need when they run, so that `--help` starts without numpy."""

import atexit
import gc
import os
import shlex
import sys
from collections.abc import Mapping, Sequence

import typer

from ctbench.cli import catalog, leaderboard, plugins, records, run, user_table
from ctbench.cli.common import TableCommand, print_messages
from ctbench.tables.options import OPTION_SPECS

app = typer.Typer(
    description="Benchmark methods that estimate treatment effects and learn treatment policies.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("analyze", cls=TableCommand)(user_table.analyze_table)
app.command("example")(user_table.write_example)
app.command("run", cls=TableCommand)(run.run_benchmark)
app.command("leaderboard")(leaderboard.show_leaderboard)
app.command("list")(catalog.list_entries)
app.command("show")(catalog.show_entry)
app.command("download")(catalog.download_datasets)
app.command("fit", cls=TableCommand)(user_table.fit_model)
app.command("predict", cls=TableCommand)(user_table.predict_rows)
app.command("new")(plugins.create_plugin)
app.command("check")(plugins.check_plugins)
app.command("publish")(records.publish_records)
app.command("export")(records.export_records)
app.command("import")(records.import_records)


def main() -> None:
    """Run the command line. The exit status is 0 on success, 1 if fits failed, 2 for bad input, 130 if interrupted."""
    # This process only plans and ranks: idle thread pools would take cores from the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # a large store is many small objects and no cycles
    atexit.register(gc.freeze)  # skips the final garbage collection, which takes half a second with torch loaded
    try:
        app(prog_name="ctbench")
    except OSError as error:
        cause = error.strerror or error
        print_messages(f"Error: {error.filename}: {cause}." if error.filename else f"Error: {cause}.")
        sys.exit(2)
    except ValueError as error:
        from ctbench.contracts.errors import MissingOptionsError, UsageError

        if not isinstance(error, UsageError):
            raise
        if isinstance(error, MissingOptionsError):
            print_messages(f"Error: {error.lines[0]}", *error.lines[1:], f"  {_extend_command(error.options)}")
        else:
            print_messages(f"Error: {error}")
        sys.exit(2)


def _extend_command(options: Mapping[str, str | Sequence[str]]) -> str:
    """Return the running command with `options` appended, quoted for a shell. A single value replaces the old one."""
    tokens = ["ctbench", *sys.argv[1:]]
    for option, raw_values in options.items():
        flag = f"--{option.replace('_', '-')}"
        if not OPTION_SPECS[option].is_list:
            previous_tokens = zip(["", *tokens], tokens, strict=False)
            tokens = [token for previous, token in previous_tokens if flag not in (previous, token.partition("=")[0])]
        values = [raw_values] if isinstance(raw_values, str) else raw_values
        if not any("," in value for value in values):
            values = [",".join(values)]
        for value in values:
            tokens += [flag, value]
    return shlex.join(tokens)
