"""A run's handling of GPUs. The workers are real processes, but their torch is a fake that has no kernels."""

from pathlib import Path

import pytest

import ctbench
from ctbench.runner import local, placement
from support import ROOT, write_numbered_dataset, write_plugin

pytestmark = pytest.mark.slow

GPU_STACK_BODY = """
    uses_gpu = True

    @classmethod
    def fit_many(cls, fits):
        super().fit_many(fits)

    def diagnostics(self):
        return {"process": os.getpid(), "on_second_gpu": self.device == "cuda:1"}
"""
TUNED_BODY = """
    early_stopping = True
    search_space = {"rate": optuna.distributions.FloatDistribution(0, 1)}
    rate: float = 0.5
"""


@pytest.fixture
def install_gpus(monkeypatch):
    """A function that lists `count` fake GPUs, of which those named in `faulty` run no kernel."""
    import torch  # noqa: F401  (this process keeps the real one)

    def install_fakes(count, faulty=""):
        monkeypatch.syspath_prepend(ROOT / "tests/fake_torch")
        monkeypatch.setenv("FAKE_GPU_FAULT", str(Path("faulty").resolve()))
        monkeypatch.setattr(local, "list_gpus", lambda: [f"cuda:{index}" for index in range(count)])
        Path("faulty").write_text(faulty)

    return install_fakes


def test_unusable_gpu_is_an_error_under_cuda_and_falls_back_to_the_cpu_under_auto(install_gpus, caplog):
    install_gpus(1, faulty="cuda:0")
    method = write_plugin("neural", "assert self.device == 'cpu'", GPU_STACK_BODY)
    with pytest.raises(ctbench.UsageError, match=r"no usable GPU.* cuda:0 cannot be used: .*no kernel image"):
        ctbench.run(method, write_numbered_dataset(), draws=2, device="cuda")
    assert not Path("ctbench.db").exists()
    records = ctbench.run(method, write_numbered_dataset(), draws=2, jobs=1)
    assert [(record.error, record.provenance["device"]) for record in records] == [(None, "cpu")] * 2
    assert "for execution on the device. Its work goes to the CPU." in caplog.text


def test_idle_core_takes_gpu_draws_while_the_only_usable_gpu_is_busy(install_gpus, monkeypatch):
    monkeypatch.setattr(placement, "CORES_PER_GPU", 1)
    install_gpus(2, faulty="cuda:0")
    wait_for_cpu_fit = """
        if self.device == 'cpu': Path('cpu_started').touch()
        while not Path('cpu_started').exists(): time.sleep(0.01)"""
    records = ctbench.run(
        write_plugin("neural", wait_for_cpu_fit, GPU_STACK_BODY), write_numbered_dataset(), draws=2, jobs=2, timeout=60
    )
    assert [record.error for record in records] == [None, None]
    assert {(record.provenance["device"], record.diagnostics["on_second_gpu"]) for record in records} == {
        ("cuda: Stand-in", True),
        ("cpu", False),
    }


def test_cuda_error_in_a_later_round_fails_its_draw_and_restarts_the_worker(install_gpus):
    install_gpus(1)
    fail_in_second_round = """
        FITS.append(draw)
        if draw == 1 and FITS.count(1) > 6:
            with open('failed_pids', 'a') as file: print(os.getpid(), file=file)
            raise RuntimeError('CUDA error: an illegal memory access was encountered')"""
    method = write_plugin(
        "neural", fail_in_second_round, GPU_STACK_BODY + TUNED_BODY, imports="import optuna\nFITS = []"
    )
    first, second = ctbench.run(method, write_numbered_dataset(), draws=2, trials=7, device="cuda", jobs=1)
    assert (first.status, second.status) == ("failed", "ok")
    assert "illegal memory access" in first.error
    failed_pids = Path("failed_pids").read_text().split()
    assert len(set(failed_pids)) == 2  # once in its stack, and once alone
    assert f"{second.diagnostics['process']:.0f}" not in failed_pids
