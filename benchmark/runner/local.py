"""Executing a placement on the local machine."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from ctbench.contracts import Record
from ctbench.runner.blocks import Block
from ctbench.runner.placement import Backlog, Inventory, Placement
from ctbench.runner.worker import Worker, WorkerStopped


class LocalExecutor:
    """The workers of the local machine, each of which allows `timeout` seconds per fit."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._gpu_workers: dict[str, Worker] = {}

    def get_inventory(self, *, include_gpus: bool) -> Inventory:
        """Return the cores within the affinity mask and container limits and, if `include_gpus`, the GPUs.

        Each GPU is tested by the worker that will drive it.
        """
        from joblib import cpu_count

        if not include_gpus:
            return Inventory(cpu_count())
        self._gpu_workers = {gpu: Worker(self._timeout) for gpu in list_gpus()}
        pool = ThreadPoolExecutor()
        futures = {gpu: pool.submit(worker.find_gpu_error, gpu) for gpu, worker in self._gpu_workers.items()}
        pool.shutdown(wait=False)  # an interruption must not wait for the threads
        errors = {gpu: future.result() for gpu, future in futures.items()}
        usable_gpus = tuple(gpu for gpu, error in errors.items() if error is None)
        return Inventory(cpu_count(), usable_gpus, tuple(filter(None, errors.values())))

    def execute(self, placement: Placement) -> Generator[list[Record]]:
        """Yield the records of the blocks of `placement` as they finish. Closing the generator stops every worker."""
        backlog = Backlog(placement)
        result_queue: SimpleQueue[list[Record] | Exception] = SimpleQueue()

        def drive_worker(index: int, task: tuple[Block, str] | None) -> None:
            try:
                while task:
                    result_queue.put(workers[index].run_block(*task))
                    task = backlog.take_block(placement.worker_devices[index], index)
                workers[index].stop()
            except WorkerStopped:
                pass
            except Exception as error:
                result_queue.put(error)

        for unused_gpu in self._gpu_workers.keys() - placement.worker_devices:
            self._gpu_workers[unused_gpu].stop()
        workers = [self._gpu_workers.get(device) or Worker(self._timeout) for device in placement.worker_devices]
        # These are taken in order, so that no core gets a GPU's first block.
        first_tasks = [backlog.take_block(device, index) for index, device in enumerate(placement.worker_devices)]
        remaining_draws = sum(len(block.draws) for block in placement.cpu_blocks + placement.gpu_blocks)
        try:
            for arguments in enumerate(first_tasks):
                Thread(target=drive_worker, args=arguments, daemon=True).start()
            while remaining_draws:
                # Blocks that finished meanwhile share one transaction, so fast methods do not wait for the disk.
                results = [result_queue.get(), *(result_queue.get() for _ in range(result_queue.qsize()))]
                records = [record for result in results if isinstance(result, list) for record in result]
                remaining_draws -= len(records)
                yield records
                if error := next((result for result in results if isinstance(result, Exception)), None):
                    raise error
        finally:
            _stop_workers(workers)

    def close(self) -> None:
        """Stop the workers that were started to test the GPUs."""
        _stop_workers(self._gpu_workers.values())


def list_gpus() -> list[str]:
    """Return the torch device names of the GPUs that CUDA_VISIBLE_DEVICES allows. They may not be usable."""
    import torch

    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []


def _stop_workers(workers: Iterable[Worker]) -> None:
    for worker in workers:
        with suppress(OSError):
            worker.stop()
