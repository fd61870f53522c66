"""The harness's overhead over a bare loop, the speed-up from a second worker, and its time on a large store."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from common import time_command, select_size  # isort: skip

import numpy as np

import ctbench
from ctbench.methods.bart import BART
from ctbench.store import Store


def time_bare_loop(draw_count):
    """Return the wall seconds to fit `bart` and predict the test and training rows, without the harness."""
    start = time.perf_counter()
    for number in range(1, draw_count + 1):
        draw = ctbench.load("ihdp", number)
        rows = draw.train.join(draw.validation)
        method = BART()
        method.fit(rows, None, number)
        method.predict_outcomes(draw.test.x)
        method.predict_intervals(draw.test.x)
        method.predict_outcomes(rows.x)
        method.diagnostics()
    return time.perf_counter() - start


draw_count = select_size(500, 1)
time_bare_loop(1)  # compiles, or loads the cache
bare_seconds = time_bare_loop(draw_count)
method_name = select_size("bart", "constant")
one_worker_seconds, two_worker_seconds = (
    time_command(f"run -m {method_name} -d ihdp --trials 0 --draws {draw_count} --jobs {jobs}")[0] for jobs in (1, 2)
)
print(
    f"bart, {draw_count} draws: bare loop {bare_seconds:.1f} s, one worker {one_worker_seconds:.1f} s: "
    f"{one_worker_seconds / bare_seconds - 1:+.1%} (target at most +10%)"
)
print(f"two workers {two_worker_seconds:.1f} s: {one_worker_seconds / two_worker_seconds:.2f}× one (target 1.8×)")

for record_count in select_size((10_000, 100_000), (100,)):
    with tempfile.TemporaryDirectory() as directory:
        path, datasets = Path(directory, "ctbench.db"), "synthetic:n=50:noise=" + select_size("1,2,3,4,5", "1")
        methods = "knn:k=" + ",".join(map(str, range(1, 1 + select_size(20, 1))))
        templates = ctbench.run(methods, datasets, draws=1, trials=0, store=path, progress=False)
        rng, draws_per_row = np.random.default_rng(0), record_count // len(templates)
        with Store(path, write=True) as store:
            store.add_records(
                replace(template, draw=draw, metrics=template.metrics | {"pehe": rng.lognormal()})
                for template in templates
                for draw in range(2, draws_per_row + 1)
            )
        resume_result = time_command(f"run -m {methods} -d {datasets} --trials 0 --draws {draws_per_row}", directory)
        ranking_result = time_command("leaderboard", directory)
        print(
            f"{record_count:,} records: resumed in {resume_result[0]:.1f} s, "
            f"ranked in {ranking_result[0]:.1f} s and {ranking_result[1]:.0f} MB"
        )
