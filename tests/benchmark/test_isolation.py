"""The isolation of plugins' faults, and recovery from interruptions, with real processes."""

import os
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import ctbench
from ctbench.runner.compute import compute_block
from ctbench.runner.plan import make_plan
from ctbench.runner.requests import Request
from ctbench.store import Store
from support import (
    COMMAND,
    is_alive,
    parse_records,
    run_cli,
    strip_timings,
    wait_until,
    write_numbered_dataset,
    write_plugin,
)

pytestmark = pytest.mark.slow

FIT_MANY_BODY = "@classmethod\ndef fit_many(cls, fits):\n    super().fit_many(fits)\n"
NATIVE_HANG = "ctypes.PyDLL(None).sleep(600)"  # it holds the GIL
FAULTS = {
    "raises": ("raise RuntimeError('boom')", "failed", "RuntimeError: boom"),
    "hangs": (NATIVE_HANG, "timeout", "Timed out"),
    "segfaults": ("ctypes.string_at(0)", "failed", "SIGSEGV"),
    "quits": ("sys.exit(3)", "failed", "SystemExit: 3"),
    "exits": ("os._exit(0)", "failed", "exited with status 0"),
    "allocates": ("np.ones(2**55)", "failed", "MemoryError"),
    "is_killed": ("os.kill(os.getpid(), 9)", "failed", "memory ran out"),
    "predicts_nan": ("self.means[0] = np.nan", "failed", "NaN"),
    "wrong_shape": ("self.means = [1, 2, 3]", "failed", "shape"),
}


def read_stored_records():
    with Store(Path("ctbench.db")) as store:
        return store.read_all_records()


def compute_expected_records(method, draw_count):
    """Return the records of an uninterrupted run on the numbered dataset, computed in this process."""
    blocks = make_plan([Request([method], [write_numbered_dataset()], draw_count)], timeout=60).blocks
    return [record for block in blocks for record in compute_block(block, "cpu", lambda fit_count, grace_seconds: None)]


def test_fault_fails_only_its_draw_and_the_next_run_retries_it():
    """In a stack, every fault that ends the process takes one path, so a crash and a hang stand for the others."""
    stacked = {f"stacked_{name}": fault for name, fault in FAULTS.items() if name not in ("exits", "is_killed")}
    faults = FAULTS | stacked
    files = [
        write_plugin(
            name, f"if draw == 2 and not Path('fixed').exists(): {code}", FIT_MANY_BODY if name in stacked else ""
        )
        for name, (code, _, _) in faults.items()
    ]
    first = ctbench.run(files, write_numbered_dataset(), draws=3, timeout=1, jobs=2)
    for record in first:
        _, status, cause = faults[record.method] if record.draw == 2 else (None, "ok", "")
        assert record.status == status, record
        assert cause in (record.error or "")
    Path("fixed").touch()
    second = ctbench.run(files, write_numbered_dataset(), draws=3, jobs=1)
    assert {record.status for record in second} == {"ok"}
    assert [record for record in second if record.draw != 2] == [record for record in first if record.draw != 2]


def test_dataset_crash_fails_only_its_draw():
    source = (
        Path(write_numbered_dataset())
        .read_text()
        .replace("        rng =", "        number == 1 and __import__('os').abort()\n        rng =")
    )
    Path("numbered.py").write_text(source)
    assert [record.status for record in ctbench.run("constant", "./numbered.py", draws=2, jobs=1)] == ["failed", "ok"]


def test_plugin_output_never_reaches_standard_output():
    noise = "print('noise'); os.write(1, b'noise'); ctypes.CDLL(None).puts(b'noise'); os.system('echo noise')"
    process = run_cli(
        "run --draws 2 --jobs 1 --json -d",
        write_numbered_dataset(),
        "-m",
        write_plugin("noisy", noise + "; assert draw == 1", imports=noise),
        status=1,
    )
    assert [record["status"] for record in parse_records(process)] == ["ok", "failed"]
    assert "noise" in process.stderr


def test_workers_use_one_thread_each(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    body = "def diagnostics(self): return {'threads': max(p['num_threads'] for p in threadpoolctl.threadpool_info())}"
    (record,) = ctbench.run(
        write_plugin("threads", body=body, imports="import threadpoolctl"), write_numbered_dataset(), draws=1
    )
    assert record.diagnostics == {"threads": 1}


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_killed_run_leaves_no_process_and_resumes_to_the_same_results(signal_number, status):
    hang = f"""
        if draw > 2 and not Path('resumed').exists():
            subprocess.Popen(['sleep', '600']); Path('hanging').touch(); {NATIVE_HANG}"""
    arguments = f"run -m {write_plugin('slow', hang)} -d {write_numbered_dataset()} --draws 6 --jobs 2 --json"
    run = subprocess.Popen(
        [*COMMAND, *arguments.split()],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    )
    try:
        wait_until(lambda: Path("hanging").exists() and len(read_stored_records()) == 2)
        children = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        os.killpg(run.pid, signal_number)
        assert "Traceback" not in run.communicate(timeout=2)[1]
        wait_until(lambda: not any(map(is_alive, children)), timeout=2)
    finally:
        run.kill()
    assert (run.returncode, len(children) >= 5) == (status, True)
    Path("resumed").touch()
    resumed = run_cli(arguments, "--jobs 1")
    assert "2 cached, 4 to run" in resumed.stderr
    assert strip_timings(parse_records(resumed)) == strip_timings(compute_expected_records("./slow.py", 6))


def test_repeated_kills_lose_no_finished_record():
    method, counts = write_plugin("delayed", "if not Path('no_delay').exists(): time.sleep(0.005)"), [0]
    arguments = f"run -m {method} -d {write_numbered_dataset()} --draws 60 --jobs 1"
    for delay in (0.0, 0.02, 0.05):  # first as the store appears, and then as it grows
        run = subprocess.Popen([*COMMAND, *arguments.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        expected_count = counts[-1] + 1 if delay else 0
        wait_until(
            lambda run=run, expected_count=expected_count: (
                run.poll() is not None or (Path("ctbench.db").exists() and len(read_stored_records()) >= expected_count)
            )
        )
        time.sleep(delay)
        run.kill()
        run.wait()
        counts.append(len(read_stored_records()))
    assert counts == sorted(counts)
    Path("no_delay").touch()
    run_cli(arguments)
    assert strip_timings(read_stored_records()) == strip_timings(compute_expected_records(method, 60))


def test_concurrent_runs_share_a_store():
    """Each waits in its first fit for the other, so that they write at the same time."""
    barrier = "Path(f'at-{os.getpid()}').touch()\nwhile len(list(Path().glob('at-*'))) < 2: time.sleep(0.01)"
    arguments = f"run -m {write_plugin('barrier', barrier)} -d {write_numbered_dataset()} --jobs 1 --draws"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda draws: run_cli(arguments, draws), ["1-40", "21-60"]))
    assert [record.draw for record in read_stored_records()] == list(range(1, 61))


def test_full_disk_is_a_usage_error_and_the_store_still_opens():
    arguments = f"run -m constant -d {write_numbered_dataset()} --jobs 1 --draws"
    with Store(Path("ctbench.db"), write=True) as store:
        store.add_records(compute_expected_records("constant", 5))
    limit = Path("ctbench.db").stat().st_size + 20_000
    process = run_cli(
        arguments, "100", status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert "disk is full" in process.stderr
    assert "Traceback" not in process.stderr
    assert 5 <= len(read_stored_records()) < 100
    run_cli(arguments, "100")
    assert len(read_stored_records()) == 100


def test_recorded_seconds_count_cpu_time_of_children_but_not_sleep():
    busy_loop = "import time\\nwhile time.process_time() < 0.3: pass"
    methods = [
        write_plugin("waits", "time.sleep(1)"),
        write_plugin("delegates", f"subprocess.run([sys.executable, '-c', '{busy_loop}'])"),
    ]
    ctbench.run(methods, write_numbered_dataset(), draws=1)
    seconds = {record.method: record.seconds for record in read_stored_records()}
    assert seconds["waits"] < 0.25 < seconds["delegates"]
