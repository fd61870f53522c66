"""Every method and every command, through the command line and Python, on an input and one ten times as large.

Each figure comes from a fresh process. Name `methods` or `commands` to time only those, and add `--match TEXT` for the
rows whose name holds TEXT.
"""

import sys
import tempfile
from pathlib import Path

from common import EXTERNAL_METHODS, time_command, time_python, select_size  # isort: skip

import numpy as np
import pandas as pd

import ctbench
from ctbench.registry import METHOD, find_plugin, list_plugins

TABLE_OPTIONS = "--data t.csv --treatment arm --outcome y --covariates all"
# For each setting: its table, and the options that describe it besides the treatment, outcome and covariates.
SETTINGS = {
    ctbench.Sample: ("t.csv", {}),
    ctbench.SurvivalSample: ("c.csv", {"weights": "w", "event": "observed", "horizon": 2}),
    ctbench.DoseSample: ("d.csv", {"dose": True}),
    ctbench.InstrumentSample: ("i.csv", {"instrument": "offer"}),
}
TRIALS = select_size(12, 0)
MATCH = sys.argv[sys.argv.index("--match") + 1] if "--match" in sys.argv else ""
QUICK_METHODS = select_size(["constant", "ridge", "knn", "lr"], ["constant"])
PRELUDE = f"""
import time, ctbench, pandas as pd
table, options = pd.read_csv("t.csv"), dict(treatment="arm", outcome="y", covariates="all")
cheap, trials = {QUICK_METHODS}, {TRIALS}
"""


def write_table(directory, row_count, column_count):
    """Write a confounded table with a nonlinear effect, missing cells and text columns, and each setting's copy."""
    rng, text_column_count = np.random.default_rng(row_count), column_count // 10
    table = pd.DataFrame(rng.normal(size=(row_count, column_count - text_column_count)).round(4)).add_prefix("x")
    table = table.mask(rng.random(table.shape) < 0.01 * (np.arange(column_count - text_column_count) % 9 == 8))
    table[[f"c{index}" for index in range(text_column_count)]] = rng.choice(
        ["north", "south", "east"], (row_count, text_column_count)
    )
    treated = rng.random(row_count) < 1 / (1 + np.exp(-table.x0))
    table["arm"] = np.where(treated, "drug", "control")
    table["y"] = table.x0 + treated * np.sin(2 * table.x1) + rng.normal(size=row_count)
    table.to_csv(Path(directory, "t.csv"), index=False)
    event_times, censoring_times = np.exp(table.y / 2), rng.exponential(5, row_count)
    censored = table.assign(
        y=np.minimum(event_times, censoring_times),
        observed=event_times <= censoring_times,
        w=rng.uniform(1, 3, row_count),
    )
    censored.to_csv(Path(directory, "c.csv"), index=False)
    doses = table.x0 / 2 + rng.normal(size=row_count)
    responses = table.x0 - (doses - np.tanh(table.x1)) ** 2 + rng.normal(size=row_count)
    table.assign(arm=doses.round(3), y=responses).to_csv(Path(directory, "d.csv"), index=False)
    offers, confounder = rng.integers(2, size=row_count), rng.normal(size=row_count)
    uptake = offers * (confounder + table.x0 > -0.5)
    outcomes = confounder + table.x0 + uptake * np.sin(2 * table.x1)
    table.assign(arm=uptake, offer=offers, y=outcomes).to_csv(Path(directory, "i.csv"), index=False)


def format_setting(sample_type):
    """Return the command line's options for a setting's table, and Python code that sets `table` and `options`."""
    file_name, options = SETTINGS[sample_type]
    flags = "".join(f" --{name}" + ("" if value is True else f" {value}") for name, value in options.items())
    return TABLE_OPTIONS.replace(
        "t.csv", file_name
    ) + flags, f"table = pd.read_csv({file_name!r}); options |= {options}"


def time_in_shell(arguments, directory):
    """Return a command's time from start to exit, and its peak memory."""
    return "{:.1f} s, {:,.0f} MB".format(*time_command(arguments, directory))


def time_in_python(statement, directory, setup=""):
    """Return the time of `statement` alone, and the peak memory of its whole process."""
    code = f"{PRELUDE}{setup}\nstart = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    _, megabytes, output = time_python(["-c", code], directory)
    return f"{float(output):.2f} s, {megabytes:,.0f} MB"


def time_methods(directory, scale):
    """Yield each method's figures for one untuned fit. In Python it is already imported, and predicts too."""
    write_table(directory, select_size(500, 100) * scale, 20)
    for name in select_size(sorted(list_plugins(METHOD).keys() - {"logging", *EXTERNAL_METHODS}), ["constant"]):
        if MATCH not in name:
            continue
        fit = f"ctbench.fit('{name}', data=table, trials=0, **options).recommend(table)"
        flags, setup = format_setting(find_plugin(name, METHOD).load().sample_type)
        imports = f"{setup}; ctbench.fit; import ctbench.methods.{name}"
        yield (
            name,
            time_in_shell(f"fit -m {name} {flags} --trials 0 -o m.model", directory),
            time_in_python(fit, directory, imports),
        )


def time_commands(directory, scale):
    """Yield each command's figures. Later commands read what earlier ones wrote."""
    write_table(directory, select_size(5000, 200) * scale, 50)
    draws = f"501-{500 + select_size(20, 1) * scale}"
    run = f"run {' '.join(f'-m {name}' for name in QUICK_METHODS)} -d ihdp --draws {draws} --trials {TRIALS}"
    call = f"ctbench.run(cheap, 'ihdp', draws='{draws}', trials=trials, store='python.db')"
    table_call = (
        f"ctbench.run({select_size([], QUICK_METHODS)}, data=table, trials=trials, store='python-table.db', **options)"
    )
    steps = {
        "run": (run, call),
        "run, cached": (run, call),
        "run --dry-run": (f"{run} --dry-run", None),
        "leaderboard": ("leaderboard", "results.leaderboard()", f"results = {call}"),
        "leaderboard --format html": ("leaderboard --format html -o site", None),
        "export": ("export out.jsonl", None),
        "import": ("import out.jsonl --store merged.db", None),
        "publish": ("publish page", None),
        "run --data": (
            f"run {TABLE_OPTIONS} --trials {TRIALS} --store table.db" + select_size("", " -m constant"),
            table_call,
        ),
        "analyze": (f"analyze {TABLE_OPTIONS} --report r.html", "ctbench.analyze(table, report='r.html', **options)"),
        "fit -m ridge": (f"fit -m ridge {TABLE_OPTIONS} -o m.model", "ctbench.fit('ridge', data=table, **options)"),
        "predict": ("predict m.model --data t.csv -o out.csv", "ctbench.load_model('m.model').predict(table)"),
    }
    for sample_type in list(SETTINGS)[1:]:
        (flags, setup), setting = format_setting(sample_type), sample_type.SETTING
        file_name = SETTINGS[sample_type][0]
        steps |= {
            f"analyze, {setting}": (f"analyze {flags} --report r.html", steps["analyze"][1], setup),
            f"run --data, {setting}": (f"run {flags} --trials {TRIALS} --store table.db", table_call, setup),
            f"fit, {setting}": (f"fit {flags} -o m.model", "ctbench.fit(data=table, **options)", setup),
            f"predict, {setting}": (f"predict m.model --data {file_name} -o out.csv", steps["predict"][1], setup),
        }
    if scale == 1:  # these have no input to grow
        fixed_size_commands = ["--help", "list", "show ridge", "example", "new method mine", "check mine.py"]
        fixed_size_commands += ["leaderboard --published", "leaderboard --published --versus bart gp"]
        fixed_size_commands += ["leaderboard --published --format html -o published"]
        steps |= {arguments: (arguments, None) for arguments in fixed_size_commands}
    for name, (arguments, statement, *setup) in select_size(list(steps.items()), list(steps.items())[:1]):
        if MATCH not in name:
            continue
        yield (
            name,
            time_in_shell(arguments, directory),
            time_in_python(statement, directory, *setup) if statement else "",
        )


PARTS = {"methods": time_methods, "commands": time_commands}
for time_part in [function for name, function in PARTS.items() if name in sys.argv] or PARTS.values():
    cells = {}
    for scale in select_size((1, 10), (1,)):
        with tempfile.TemporaryDirectory() as directory:
            for name, *figures in time_part(directory, scale):
                print(f"{scale}×", name, *figures, sep="  ", file=sys.stderr)
                cells.setdefault(name, []).extend(figures)
    print("| | Command line | Python | Command line, 10× | Python, 10× |\n|---|--:|--:|--:|--:|")
    for name, figures in cells.items():
        print(f"| `{name}` | {' | '.join([*figures, '', ''][:4])} |")
    print()
