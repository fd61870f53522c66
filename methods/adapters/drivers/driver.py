"""Serves ctbench's requests with the functions of a Python script. It needs only Python 3.9 and NumPy."""

from __future__ import annotations

import json
import os
import random
import sys
import traceback
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

ARRAY_DIRECTORY = Path(os.environ["CTBENCH_ARRAYS"])
SAMPLE_ARRAYS = {"x": float, "t": int, "y": float, "weights": float, "propensity": float, "clusters": int}
ELEMENT_TYPES = {"float": float, "integer": int, "boolean": bool}


def read_array(name: str) -> Any:
    path = ARRAY_DIRECTORY / f"{name}.f64"
    if not path.exists():
        return None
    numbers = np.fromfile(path, "<f8")
    start = 1 + int(numbers[0])
    return numbers[start:].reshape(numbers[1:start].astype(int))


def write_array(name: str, values: Any) -> None:
    array = np.asarray(values, "<f8")
    np.concatenate([[array.ndim, *array.shape], array.ravel()]).astype("<f8").tofile(ARRAY_DIRECTORY / f"{name}.f64")


def read_sample(part: str, request: dict[str, Any]) -> SimpleNamespace | None:
    types = SAMPLE_ARRAYS | {name: ELEMENT_TYPES[kind] for name, kind in request["extra_arrays"].items()}
    arrays = {name: read_array(f"{part}.{name}") for name in types}
    arrays |= {name: values.astype(types[name], copy=False) for name, values in arrays.items() if values is not None}
    return None if arrays["x"] is None else SimpleNamespace(**arrays, **request["sample"])


def handle_request(request: dict[str, Any], script: ModuleType, models: dict[int, Any]) -> None:
    for model_id in request["release"]:
        models.pop(model_id, None)
    random.seed(request["seed"])
    np.random.seed(request["seed"])  # noqa: NPY002
    function = getattr(script, request["function"], None)
    if function is None:
        raise NameError(f"the script defines no function {request['function']}")
    if request["function"] == "fit":
        samples = (read_sample(part, request) for part in ("train", "validation"))
        models[request["model"]] = function(*samples, request["parameters"], request["seed"])
        return
    result = function(models[request["model"]], read_array("x"))
    for name, values in (result if isinstance(result, dict) else {"result": result}).items():
        write_array(name, values)


def serve_requests(path: Path) -> None:
    # The script's own reads from stdin must not consume requests.
    requests, sys.stdin = sys.stdin, Path(os.devnull).open()  # noqa: SIM115
    script = sys.modules["ctbench_script"] = ModuleType("ctbench_script")
    script.__file__, sys.path[0] = str(path), str(path.parent)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(script))
    models: dict[int, Any] = {}
    with Path(os.environ["CTBENCH_REPLIES"]).open("w") as replies:
        print("{}", file=replies, flush=True)
        for line in requests:
            reply = {}
            try:
                handle_request(json.loads(line), script, models)
            except Exception as error:
                frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
                location = f" (line {frames[-1].lineno})" if frames else ""
                reply["error"] = f"{type(error).__name__}: {error}{location}"
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve_requests(Path(sys.argv[1]).absolute())
