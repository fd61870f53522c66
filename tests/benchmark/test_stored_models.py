import json
import os
import re
import shutil
from pathlib import Path

import forked
import pytest

import ctbench
from ctbench.store.model_files import FORMAT_VERSION, _read_graph, _split_file
from ctbench.store.models.graph import replace_names
from stored_models import MODEL_PATHS, STORED, assert_recorded_predictions, get_load_options
from support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_model_predicts_as_recorded_after_saving_again(path):
    """This covers the original too: loading the copy checks that it predicts as the model that was saved did."""
    options = get_load_options(path)
    model = ctbench.load_model(path, **options)
    assert model.params == json.loads(path.read_bytes().partition(b"\n")[0])["params"]

    if path.parent.name != f"models-{FORMAT_VERSION}":
        model.save("current.model")
        model = ctbench.load_model("current.model", trust_code=bool(options))
    assert_recorded_predictions(model, path)


def select_models_covering_stored_classes():
    """Return the first model of each directory that holds each `stored_as` class."""
    first_paths = {}
    for path in MODEL_PATHS:
        format_version, _, payload = _split_file(path)
        names = []
        replace_names(_read_graph(path, format_version, payload), names.append)
        for name in names:
            if ":" not in name and not name.startswith("method/"):
                first_paths.setdefault((path.parent, name), path)
    return sorted(set(first_paths.values()))


def test_stored_models_open_after_every_private_class_is_renamed(monkeypatch):
    package = Path("site/ctbench").resolve()
    shutil.copytree(ROOT / "src/ctbench", package, ignore=shutil.ignore_patterns("results", "figures", "boards"))
    sources = {path: path.read_text() for path in package.rglob("*.py")}
    stored_class = re.compile(r"^@stored_as.*\n(?:@.*\n)?class (\w+)", re.MULTILINE)
    private_names = {name for text in sources.values() for name in stored_class.findall(text)} - set(ctbench.__all__)
    assert len(private_names) >= 30
    pattern = re.compile(rf"\b({'|'.join(private_names)})\b")
    for path, text in sources.items():
        if pattern.search(text):  # the other files keep their cached bytecode
            path.write_text(pattern.sub(r"Renamed\1", text))
    renamed_classes = {name for path in sources for name in stored_class.findall(path.read_text())}
    assert {f"Renamed{name}" for name in private_names} <= renamed_classes

    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    model_paths = select_models_covering_stored_classes()
    assert {path.parent for path in model_paths} == {path.parent for path in MODEL_PATHS}
    process = forked.run_python(STORED.with_name("stored_models.py"), *model_paths)
    assert f"{len(model_paths)} models opened with {package}" in process.stdout, process.stderr
