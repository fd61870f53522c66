"""Where each block runs, and in what order. A placement is a pure function of the blocks and an inventory."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from math import ceil
from threading import Lock

from ctbench.contracts import UsageError
from ctbench.runner.blocks import Block, Job, group_by_draws

MAX_GPU_DRAWS = 250  # the most that an interruption loses; the trainer sizes its stacks to the GPU's memory
CORES_PER_GPU = 32  # a GPU's assumed throughput. It only sizes the GPU's blocks: any idle worker takes what is left.
MIN_GROUPS_PER_WORKER = 2
WORKER_START_SECONDS = 3.0  # shorter work is not worth another worker


@dataclass(frozen=True)
class Inventory:
    """The hardware that a run may use.

    Attributes:
        core_count: The number of CPU cores.
        gpus: The torch device names of the usable GPUs.
        gpu_errors: For each other GPU, why it cannot be used.
    """

    core_count: int
    gpus: tuple[str, ...] = ()
    gpu_errors: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    """The assignment of a run's blocks to kinds of worker.

    Attributes:
        worker_devices: The torch device of each worker, GPUs first.
        cpu_blocks: The blocks for the cores, longest first.
        gpu_blocks: The blocks for the GPUs, longest first.
        allows_cpu_fallback: Whether idle cores may also take draws from `gpu_blocks`.
    """

    worker_devices: tuple[str, ...]
    cpu_blocks: tuple[Block, ...]
    gpu_blocks: tuple[Block, ...]
    allows_cpu_fallback: bool = True


def place_blocks(
    blocks: Sequence[Block], inventory: Inventory, *, jobs: int | None = None, device: str = "auto"
) -> Placement:
    """Return the placement of some blocks. Each GPU needs a core to drive it, and one core is kept for any CPU work.

    Args:
        blocks: The blocks to run.
        inventory: The available hardware.
        jobs: The most workers, or None for one per core.
        device: "cpu" uses no GPU, "cuda" runs GPU methods only on GPUs, and "auto" lets idle cores run them too.

    Raises:
        UsageError: If `device` is "cuda" and no GPU is usable.
    """
    if device == "cuda" and not inventory.gpus:
        cause = " ".join(inventory.gpu_errors) or "Check CUDA_VISIBLE_DEVICES and that torch is a CUDA build."
        raise UsageError(f"--device cuda, but no usable GPU was found. {cause} --device auto runs without one.")
    core_count = jobs or inventory.core_count
    if device == "cpu" or not inventory.gpus or not any(block.job.uses_gpu for block in blocks):
        cpu_blocks = _sort_longest_first(_split_long_blocks(blocks, core_count))
        return Placement(("cpu",) * min(core_count, len(cpu_blocks)), cpu_blocks, ())

    cpu_blocks = _sort_longest_first([block for block in blocks if not block.job.uses_gpu])
    gpus = inventory.gpus[: max(1, core_count - 1) if cpu_blocks else core_count]
    allows_cpu_fallback = device == "auto"
    spare_core_count = max(0, core_count - len(gpus) - len(cpu_blocks)) if allows_cpu_fallback else 0
    gpu_share = CORES_PER_GPU / (CORES_PER_GPU * len(gpus) + spare_core_count)
    gpu_blocks = _sort_longest_first(_merge_blocks([block for block in blocks if block.job.uses_gpu], gpu_share))
    gpus = gpus[: len(gpu_blocks)]
    cpu_task_count = len(cpu_blocks)
    if allows_cpu_fallback:
        cpu_task_count += sum(ceil(len(block.draws) / block.job.draws_per_block) for block in gpu_blocks[len(gpus) :])
    worker_devices = gpus + ("cpu",) * min(core_count - len(gpus), cpu_task_count)
    return Placement(worker_devices, cpu_blocks, gpu_blocks, allows_cpu_fallback)


def _split_long_blocks(blocks: Sequence[Block], core_count: int) -> list[Block]:
    """Split each block that would take longer than one core's share of all the work, so that no other core idles."""
    max_seconds = max(sum(block.estimated_seconds for block in blocks) / core_count, WORKER_START_SECONDS)
    parts = []
    for block in blocks:
        part_count = min(max(1, ceil(block.estimated_seconds / max_seconds)), len(block.draws))
        parts += [Block(block.job, block.draws[index::part_count]) for index in range(part_count)]
    return parts


def _merge_blocks(blocks: Sequence[Block], gpu_share: float) -> list[Block]:
    """Merge the draws of each method that has `fit_many` into blocks as large as one GPU's share of all draws."""
    draws_by_job: dict[Job, list[int]] = defaultdict(list)
    for block in blocks:
        draws_by_job[block.job] += block.draws
    max_size = min(MAX_GPU_DRAWS, ceil(gpu_share * sum(map(len, draws_by_job.values()))))
    return [
        Block(job, batch)
        for job, draws in draws_by_job.items()
        for batch in batched(draws, max_size if job.draws_per_block > 1 else 1, strict=False)
    ]


def _sort_longest_first(blocks: Sequence[Block]) -> tuple[Block, ...]:
    return tuple(sorted(blocks, key=lambda block: -block.estimated_seconds))


class Backlog:
    """The blocks of a placement that no worker has taken yet. It is thread-safe.

    A worker caches the nuisance models of its recent draws, so it runs all methods on a few draws before it moves on.
    """

    def __init__(self, placement: Placement) -> None:
        groups = group_by_draws(placement.cpu_blocks, MIN_GROUPS_PER_WORKER * len(placement.worker_devices))
        self._unclaimed_groups = deque(map(deque, groups))
        self._claimed_groups: dict[int, deque[Block]] = defaultdict(deque)  # by worker index
        self._gpu_blocks = deque(placement.gpu_blocks)
        self._allows_cpu_fallback = placement.allows_cpu_fallback
        self._lock = Lock()

    def take_block(self, worker_device: str, worker_index: int = 0) -> tuple[Block, str] | None:
        """Return an idle worker's next block and the device to run it on, or None if nothing is left for it.

        Args:
            worker_device: The worker's device. Once the blocks for that device run out, it takes the other kind.
            worker_index: The worker's index in the placement.
        """
        with self._lock:
            if worker_device != "cpu" and self._gpu_blocks:
                return self._gpu_blocks.popleft(), worker_device
            if group := self._claimed_groups[worker_index] or self._claim_group(worker_index):
                return group.popleft(), "cpu"
            if self._allows_cpu_fallback and self._gpu_blocks:
                return self._take_last_gpu_draws(), "cpu"
            return None

    def requeue_gpu_block(self, block: Block) -> None:
        """Put back a `block` that was taken for a GPU that proved unusable."""
        with self._lock:
            self._gpu_blocks.appendleft(block)

    def _claim_group(self, worker_index: int) -> deque[Block]:
        """Return an unclaimed group or, with none left, the one with the most work to share. It may be empty."""
        if self._unclaimed_groups:
            group = self._unclaimed_groups.popleft()
        else:
            groups = self._claimed_groups.values()
            group = max(groups, key=lambda blocks: (sum(block.estimated_seconds for block in blocks), len(blocks)))
        self._claimed_groups[worker_index] = group
        return group

    def _take_last_gpu_draws(self) -> Block:
        """Remove and return one core's stack of draws, from those that the GPUs would reach last."""
        last_block = self._gpu_blocks.pop()
        size = last_block.job.draws_per_block
        if remaining_draws := last_block.draws[:-size]:
            self._gpu_blocks.append(Block(last_block.job, remaining_draws))
        return Block(last_block.job, last_block.draws[-size:])
