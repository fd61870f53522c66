import os
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from clones import SOURCE_DIRECTORIES, create_clone, run_command
from support import ROOT, parse_records, run_cli


@pytest.mark.slow
def test_wheel_built_from_git_has_each_file_once_and_runs():
    clone = create_clone()
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{clone.as_uri()}")
    (wheel,) = Path().glob("*.whl")
    with ZipFile(wheel) as archive:
        wheel_files = [name for name in archive.namelist() if ".dist-info/" not in name]
        archive.extractall("site-packages")
    excluded_pages = (":!leaderboard/README.md", ":!leaderboard/boards", ":!leaderboard/figures")
    files = run_command("git", "ls-files", *SOURCE_DIRECTORIES, *excluded_pages, cwd=clone).splitlines()
    assert sorted(wheel_files) == sorted("ctbench/" + name.removeprefix("benchmark/") for name in files)

    environment = os.environ | {"PYTHONPATH": str(Path("site-packages").resolve())}
    module_path = run_command(sys.executable, "-c", "import ctbench.methods as m; print(m.__file__)", env=environment)
    assert "site-packages/ctbench" in module_path
    process = run_cli("run --method constant --dataset ihdp --draws 1 --json", env=environment)
    assert parse_records(process)[0]["status"] == "ok"


def test_src_symlinks_match_installed_layout():
    def list_entries(directory):
        return [path for path in directory.iterdir() if not path.name.startswith((".", "__pycache__"))]

    installed = [*list_entries(ROOT / "benchmark"), ROOT / "methods", ROOT / "datasets", ROOT / "leaderboard"]
    links = {path.name: path.resolve() for path in list_entries(ROOT / "src/ctbench")}
    assert links == {path.name: path.resolve() for path in installed}, "Link it: ln -s ../../benchmark/NAME src/ctbench"
