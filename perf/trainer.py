"""Deep-Treat fits per second against a plain PyTorch loop on one core, and on a GPU where there is one."""

import json
import time

from common import time_command, measure_cpu_time, select_size  # isort: skip

import plain_deeptreat
import torch

import ctbench
from ctbench.contracts import Model
from ctbench.methods.deeptreat import DeepTreat


def time_stack(draws, trial_count, device="cpu"):
    """Return the seconds per fit, and the training steps of each fit's networks."""
    fits = [
        Model.prepare_fit(DeepTreat(), draw.train, draw.validation, seed)[1]
        for draw in draws
        for seed in range(trial_count)
    ]
    for fit in fits:
        fit.method.device = device
    clock = time.process_time if device == "cpu" else time.perf_counter
    start = clock()
    DeepTreat.fit_many(fits)
    steps = [
        [network.steps for network in (*fit.method.networks, *fit.method.second_stage_method.networks)] for fit in fits
    ]
    return (clock() - start) / len(fits), steps


draws, trial_count = [ctbench.load("ihdp", number) for number in range(301, 301 + select_size(5, 1))], select_size(6, 1)
plain_deeptreat.fit_deeptreat(draws[0], [10, 25, 25])  # loads what torch imports on first use
single_seconds = time_stack(draws[:1], 1)[0]
stacked_seconds, steps = time_stack(draws, trial_count)
plain_seconds = measure_cpu_time(
    lambda: [
        plain_deeptreat.fit_deeptreat(draws[index // trial_count], fit_steps) for index, fit_steps in enumerate(steps)
    ]
)[0] / len(steps)
print(f"plain loop         {1 / plain_seconds:7.2f} fits/s")
print(
    f"stack of {len(steps):<3}       {1 / stacked_seconds:7.2f} fits/s  "
    f"{plain_seconds / stacked_seconds:5.1f}× (target 15×)"
)
print(f"a single fit       {1 / single_seconds:7.2f} fits/s  {plain_seconds / single_seconds:5.1f}×")

if torch.cuda.is_available():
    time_stack(draws, 1, "cuda:0")
    gpu_seconds = time_stack(
        [ctbench.load("ihdp", number) for number in range(301, 301 + select_size(100, 2))], 6, "cuda:0"
    )[0]
    print(
        f"{torch.cuda.get_device_name(0)}  {1 / gpu_seconds:7.1f} fits/s  "
        f"{plain_seconds / gpu_seconds:5.0f}× (target 300×)"
    )
    for device in ("cuda", "cpu"):
        seconds, _, output = time_command(
            f"run -m deeptreat -d ihdp --draws {select_size(100, 2)} --device {device} --json"
        )
        scores = [json.loads(line)["metrics"]["pehe"] for line in output.splitlines()]
        print(
            f"main job on {device}: {seconds:.1f} s (target 20 s on an H100), "
            f"mean root PEHE {sum(scores) / len(scores):.3f}"
        )
else:
    print("There is no GPU, so its speed was not measured.")
