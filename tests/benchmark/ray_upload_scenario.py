"""Run by test_ray.py under `uv run`, inside its network namespace. Prints each connection's uploaded directory."""

import os
import socket
from pathlib import Path

from ctbench.runner.cluster import connect_to_cluster
from support import wait_until

assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not start where it can reach a network."

import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

CLIENT_PORT = 10001


def is_client_server_listening():
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", CLIENT_PORT)) == 0


def print_working_directory(label):
    print(label, ray.get_runtime_context().runtime_env.get("working_dir", "none").partition(":")[0])


Path("private.csv").write_text("arm,y\n")
# The servers inherit this variable, as a cluster would not be started under `uv run`. This process has read it already.
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
head_options = {"num_cpus": 0, "include_dashboard": False, "ray_client_server_port": CLIENT_PORT}
cluster = Cluster(initialize_head=True, head_node_args=head_options)
del os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"]
try:
    wait_until(is_client_server_listening)
    for label, address in (("client", f"ray://127.0.0.1:{CLIENT_PORT}"), ("driver", cluster.address)):
        with connect_to_cluster(address, timeout=60, jobs=1):
            print_working_directory(label)
    ray.init(address=cluster.address, logging_level="ERROR", log_to_driver=False)
    print_working_directory("default")
finally:
    ray.shutdown()
    cluster.shutdown()
