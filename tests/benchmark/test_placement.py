import os
from collections import defaultdict
from itertools import batched
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctbench
from ctbench.contracts import Settings
from ctbench.runner.blocks import Block, Job
from ctbench.runner.local import LocalExecutor
from ctbench.runner.placement import Backlog, Inventory, place_blocks


def build_blocks(draw_count, seconds, uses_gpu=False):
    size = 5 if uses_gpu else 1
    job = Job(None, SimpleNamespace(text="table"), None, Settings(), size, uses_gpu, seconds)
    return [Block(job, draws) for draws in batched(range(1, draw_count + 1), size, strict=False)]


def build_inventory(cores, gpus=0):
    return Inventory(cores, tuple(f"cuda:{index}" for index in range(gpus)))


GPU_BLOCKS, CPU_BLOCKS = build_blocks(100, 1.0, uses_gpu=True), build_blocks(20, 8.0)


def test_without_a_gpu_all_blocks_go_to_cores_longest_first():
    placement = place_blocks(GPU_BLOCKS + CPU_BLOCKS, build_inventory(cores=4))
    assert (placement.worker_devices, placement.gpu_blocks) == (("cpu",) * 4, ())
    assert placement.cpu_blocks == (*CPU_BLOCKS, *GPU_BLOCKS)


@pytest.mark.parametrize(("seconds", "cores", "sizes"), [(9, 16, [1] * 4), (9, 2, [2, 2]), (9, 1, [4]), (0.1, 16, [4])])
def test_long_block_is_split_among_idle_cores(seconds, cores, sizes):
    placement = place_blocks(build_blocks(4, seconds, uses_gpu=True), build_inventory(cores))
    assert [len(block.draws) for block in placement.cpu_blocks] == sizes
    assert len(placement.worker_devices) == len(sizes)


def test_one_gpu_takes_one_merged_block_and_cores_take_the_rest():
    placement = place_blocks(GPU_BLOCKS + CPU_BLOCKS, build_inventory(cores=4, gpus=1))
    assert placement.worker_devices == ("cuda:0", "cpu", "cpu", "cpu")
    assert [block.draws for block in placement.gpu_blocks] == [tuple(range(1, 101))]
    assert placement.cpu_blocks == tuple(CPU_BLOCKS)


def test_device_cuda_splits_draws_among_gpus_and_gives_cores_none():
    placement = place_blocks(GPU_BLOCKS, build_inventory(cores=16, gpus=4), device="cuda")
    assert placement.worker_devices == ("cuda:0", "cuda:1", "cuda:2", "cuda:3")
    assert [len(block.draws) for block in placement.gpu_blocks] == [25] * 4
    assert Backlog(placement).take_block("cpu") is None
    assert place_blocks(GPU_BLOCKS, build_inventory(cores=16, gpus=4), device="cpu").worker_devices == ("cpu",) * 16


def test_idle_cores_take_gpu_draws():
    placement = place_blocks(build_blocks(1000, 1.0, uses_gpu=True), build_inventory(cores=64, gpus=1))
    backlog = Backlog(placement)
    first_tasks = [backlog.take_block(worker) for worker in placement.worker_devices]
    assert [(len(block.draws), device) for block, device in first_tasks] == [(250, "cuda:0")] + [(5, "cpu")] * 63
    assert backlog.take_block("cuda:0")[0].draws == tuple(range(251, 501))


@given(
    st.integers(1, 64),
    st.integers(0, 4),
    st.integers(0, 600),
    st.integers(0, 9),
    st.booleans(),
    st.randoms(use_true_random=True),
)
def test_every_draw_runs_once_in_any_order_of_completion(
    cores, gpus, gpu_draw_count, cpu_draw_count, only_cuda, random
):
    requested = build_blocks(gpu_draw_count, 1.0, uses_gpu=True) + build_blocks(cpu_draw_count, 8.0)
    device = "cuda" if only_cuda and gpus else "auto"
    placement = place_blocks(requested, build_inventory(cores, gpus), device=device)
    assert bool(requested) <= len(placement.worker_devices) <= cores

    backlog, active_workers = (
        Backlog(placement),
        [(worker, index) for index, worker in enumerate(placement.worker_devices)],
    )
    tasks = [backlog.take_block(*worker) for worker in active_workers]
    assert None not in tasks
    if device == "auto" and len(active_workers) < cores:
        assert backlog.take_block("cpu") is None, "A core is idle while work waits."
    while active_workers:
        worker = random.choice(active_workers)
        if task := backlog.take_block(*worker):
            tasks.append(task)
        else:
            active_workers.remove(worker)

    executed = [(id(block.job), draw) for block, _ in tasks for draw in block.draws]
    assert sorted(executed) == sorted((id(block.job), draw) for block in requested for draw in block.draws)
    for block, task_device in tasks:
        assert task_device == "cpu" or block.job.uses_gpu
        assert task_device != "cpu" or len(block.draws) <= block.job.draws_per_block
        assert task_device != "cpu" or device == "auto" or not block.job.uses_gpu


@pytest.mark.parametrize("draw_count", [4, 60])
def test_one_worker_runs_all_methods_on_a_draw(draw_count):
    placement = place_blocks(
        [block for seconds in (8.0, 2.0, 1.0) for block in build_blocks(draw_count, seconds)], build_inventory(cores=2)
    )
    backlog, workers_by_draw = Backlog(placement), defaultdict(set)
    for step in range(3 * draw_count):
        workers_by_draw[backlog.take_block("cpu", step % 2)[0].draws].add(step % 2)
    assert [len(workers) for workers in workers_by_draw.values()] == [1] * draw_count


def test_device_cuda_without_a_gpu_is_a_usage_error():
    with pytest.raises(ctbench.UsageError, match="no usable GPU"):
        place_blocks(GPU_BLOCKS, build_inventory(cores=4), device="cuda")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="This system has no affinity masks.")
def test_inventory_respects_cpu_affinity():
    affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(affinity)})
    try:
        assert LocalExecutor(timeout=1).get_inventory(include_gpus=False) == Inventory(core_count=1)
    finally:
        os.sched_setaffinity(0, affinity)
