"""Run by test_ray.py, inside its network namespace."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import ctbench
from ctbench.registry import METHOD, resolve_specs
from support import (
    COMMAND,
    ROOT,
    is_alive,
    parse_records,
    strip_timings,
    wait_until,
    write_numbered_dataset,
    write_plugin,
)

assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not start where it can reach a network."

import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

FAST_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}
CLIENT_PORT = 10001


def is_client_server_listening():
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", CLIENT_PORT)) == 0


def get_usage_error(method, **options):
    try:
        ctbench.run(method, write_numbered_dataset(), draws=1, **options)
    except ctbench.UsageError as error:
        return str(error)
    return ""


head_options = {"num_cpus": 1, "include_dashboard": False, "ray_client_server_port": CLIENT_PORT}
cluster = Cluster(initialize_head=True, head_node_args=head_options | {"_system_config": FAST_HEALTH_CHECKS})
try:
    fake_torch_environment = {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests/fake_torch"), os.environ["PYTHONPATH"]]),
        "FAKE_GPU_FAULT": str(Path("faulty_gpu").resolve()),
    }
    with patch.dict(os.environ, fake_torch_environment):
        gpu_node = cluster.add_node(num_cpus=1, num_gpus=1)
    dataset = write_numbered_dataset()
    methods = ["ridge", write_plugin("mine")]
    local_results = ctbench.run(methods, dataset, draws=3, trials=3, store="local_results.db", jobs=1)
    wait_until(is_client_server_listening)
    command = (
        f"run -m ridge -m {methods[1]} -d {dataset} --draws 3 --trials 3 --json --ray ray://127.0.0.1:{CLIENT_PORT}"
    )
    process = subprocess.run([*COMMAND, *command.split()], stdout=subprocess.PIPE, text=True, check=True)
    assert strip_timings(parse_records(process)) == strip_timings(local_results)
    assert "Cannot reach" in get_usage_error("constant", ray="127.0.0.1:1")
    passed_steps = ["identical"]

    faulty = write_plugin("faulty", "if draw == 1: ctypes.string_at(0)\nif draw == 2: ctypes.PyDLL(None).sleep(600)")
    results = ctbench.run(faulty, dataset, draws=3, timeout=1, ray=cluster.address)
    assert [record.status for record in results] == ["failed", "timeout", "ok"]
    assert "SIGSEGV" in results.records[0].error
    passed_steps.append("faults")

    ray.init(address=cluster.address, logging_level="ERROR", log_to_driver=False)  # the program's own connection
    Path("helper.py").write_text("EFFECT = 4\n")
    shipped = resolve_specs(write_plugin("shipped", "self.means = [0, helper.EFFECT]", imports="import helper"), METHOD)
    for name in ("helper.py", "shipped.py"):
        Path(name).unlink()
    assert round(ctbench.run(shipped, dataset, draws=1, ray=cluster.address).records[0].metrics["ate_bias"]) == 3
    passed_steps.append("shipped")

    gpu_only = write_plugin(
        "gpu_only", "assert (self.device, os.environ['CUDA_VISIBLE_DEVICES']) == ('cuda:0', '0')", "uses_gpu = True"
    )
    (record,) = ctbench.run(gpu_only, dataset, draws=1, ray=cluster.address)
    assert (record.error, record.provenance["device"]) == (None, "cuda: Stand-in")
    Path("faulty_gpu").write_text("cuda:0")
    any_device = write_plugin("any_device", body="uses_gpu = True")
    assert "no kernel image" in get_usage_error(any_device, ray=cluster.address, device="cuda")
    (record,) = ctbench.run(any_device, dataset, draws=1, ray=cluster.address)
    assert (record.error, record.provenance["device"]) == (None, "cpu")
    passed_steps.append("gpu")

    # Both draws wait, one on each node, until the GPU node is removed.
    directory = Path.cwd()
    wait_for_removal = f"""
        Path('{directory}', f'at-{{os.getpid()}}-{{draw}}').touch()
        while not Path('{directory}/node_removed').exists(): time.sleep(0.05)"""
    with ThreadPoolExecutor() as pool:
        future = pool.submit(
            ctbench.run, write_plugin("waits", wait_for_removal), dataset, draws=2, ray=cluster.address
        )
        try:
            wait_until(lambda: len(list(directory.glob("at-*"))) == 2)
            cluster.remove_node(gpu_node, allow_graceful=False)
            wait_until(lambda: not all(is_alive(int(marker.name.split("-")[1])) for marker in directory.glob("at-*")))
        finally:
            Path("node_removed").touch()
        assert [record.status for record in future.result()] == ["ok", "ok"]
    assert len(list(directory.glob("at-*"))) == 3, "The lost draw should have started again."
    print(*passed_steps, "node")
finally:
    ray.shutdown()
    cluster.shutdown()
