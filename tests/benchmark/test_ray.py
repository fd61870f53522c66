"""A real two-node cluster. Ray contacts outside addresses when it starts, so it gets a network of loopback alone."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import ROOT

pytestmark = pytest.mark.slow

UNSHARE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
LOOPBACK_ONLY = [*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_scenario(script, launcher=()):
    """Run `script` in a loopback-only network namespace, and return its standard output."""
    if not (find_spec("ray") and find_spec("grpc")):
        pytest.skip("The ray extra is not installed.")
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        pytest.skip("A loopback-only network namespace cannot be made here; it needs unshare and ip.")
    Path("ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory() as ray_directory:  # Ray's socket paths must be short
        environment = os.environ | {
            "HOME": str(Path.cwd()),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]),
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # or Ray's server for ray:// addresses sometimes dies as it forks
            "RAY_TMPDIR": ray_directory,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        command = [*LOOPBACK_ONLY, *launcher, sys.executable, str(Path(__file__).with_name(script))]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
    assert process.returncode == 0, process.stderr[-5000:]
    return process.stdout


def test_cluster_reproduces_local_records_and_survives_faults():
    assert "identical faults shipped gpu node" in run_scenario("ray_scenario.py")


def test_working_directory_is_not_uploaded_under_uv_run(monkeypatch):
    uv = shutil.which("uv") or shutil.which(ROOT / ".scratch/uv/bin/uv")
    if not uv:
        pytest.skip("uv is not installed.")
    monkeypatch.delenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", raising=False)
    launcher = [uv, "run", "--no-project", "--offline", "--python", sys.executable]
    assert "client none\ndriver none\ndefault gcs\n" in run_scenario("ray_upload_scenario.py", launcher)
