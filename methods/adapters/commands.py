"""An adapter that turns a script, in another environment or language, into a method class."""

import hashlib
import itertools
import re
import shutil
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from ctbench.contracts import (
    DoseSample,
    Floats,
    Goal,
    InstrumentSample,
    Intervals,
    Method,
    Sample,
    SurvivalSample,
    UsageError,
)
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.contracts.method import PREDICTION_HOOKS, PredictionKind
from ctbench.contracts.parameters import get_parameter_values
from ctbench.contracts.types import stored_as
from ctbench.methods.adapters.environments import RUNNING_PYTHON, Environment, get_package_name
from ctbench.methods.adapters.sessions import ScriptError, Session

DRIVER_DIRECTORY = Path(__file__).with_name("drivers")
SAMPLE_TYPES = {"arms": Sample, "survival": SurvivalSample, "dose": DoseSample, "instrument": InstrumentSample}
SAMPLE_ARRAYS = ("x", "t", "y", "weights", "propensity", "clusters")
ELEMENT_TYPES = {"b": "boolean", "i": "integer", "u": "integer"}  # by NumPy's kind; any other is "float"
INTERVAL_ARRAYS = ("low", "high", "average_low", "average_high")
VERSION_TIMEOUT = 30

_sessions: dict[str, Session] = {}  # by the script's digest
_sessions_lock = threading.Lock()
_model_ids = itertools.count(1)


def from_command(
    script: str | Path,
    *,
    predicts: PredictionKind | Iterable[PredictionKind] = "effects",
    pypi: str | Iterable[str] = (),
    conda: str | Iterable[str] = (),
    python: str | None = None,
    command: str | Iterable[str] = (),
    helpers: str | Iterable[str] = (),
    setting: Literal["arms", "survival", "dose", "instrument"] = "arms",
) -> type[Method]:
    """Return a method that runs `script` in an environment of its own. Nothing is built or run until it is needed.

    Subclass the result as a dataclass to give it parameters, a search space and the other attributes of a `Method`.

    Args:
        script: A file, relative to the caller's. An R or Python script defines `fit` and its prediction functions.
        predicts: Which of "effects", "outcomes", "policy", "draws" and "intervals" the script has a function for.
        pypi: Requirements from PyPI, such as "causalml==0.19.0".
        conda: Requirements from conda-forge, such as "r-grf=2.6.1".
        python: The environment's Python, such as "3.12". If it needs one, the default is the running version.
        command: The program and arguments that run a script which implements the protocol itself, in any language.
        helpers: Other files that the script reads or imports, relative to its directory.
        setting: The problem setting. The script's samples also have the fields that its sample class adds to `Sample`.

    Returns:
        A subclass of `Method`, named after the script.

    Raises:
        UsageError: If a file cannot be read, if `predicts`, `setting`, a requirement or `python` is invalid, or if a
            script in neither R nor Python has no `command`.
    """
    caller = sys._getframe(1).f_globals
    path = Path(caller.get("__file__") or "script").absolute().parent / Path(script).expanduser()
    predictions, pypi, conda, command = map(_to_tuple, (predicts, pypi, conda, command))
    if unknown_predictions := [prediction for prediction in predictions if prediction not in PREDICTION_HOOKS]:
        raise build_unknown_name_error("prediction", str(unknown_predictions[0]), PREDICTION_HOOKS)
    if not set(predictions) - {"intervals"}:
        raise UsageError(f"predicts must include effects, outcomes, policy or draws; found {list(predictions)}.")
    if setting not in SAMPLE_TYPES:
        raise build_unknown_name_error("setting", str(setting), SAMPLE_TYPES)

    driver = None
    if not command and path.suffix.lower() == ".r":
        command, driver, conda = ("Rscript", "--vanilla"), "driver.R", _add_requirements(conda, "r-base", "r-jsonlite")
    elif not command and path.suffix == ".py":
        command, driver, python = ("python",), "driver.py", python or RUNNING_PYTHON
        pypi = pypi if "numpy" in map(get_package_name, conda) else _add_requirements(pypi, "numpy")
    elif not command:
        raise UsageError(f"{path.name} is not an R or Python script. Name its program, as in command=['julia'].")
    environment = Environment(pypi, conda, python or (RUNNING_PYTHON if pypi else None))
    contents = tuple((name, _read_file(path.parent, name)) for name in (path.name, *_to_tuple(helpers)))

    namespace = {
        "external": Script(str(path.parent.resolve()), contents, command, driver, environment),
        "script_predictions": frozenset(predictions),
        "sample_type": SAMPLE_TYPES[setting],
        "__doc__": f"{path.name}, in a process of its own.",
        # Like a named tuple, the class belongs to the caller's module, so the registry finds it in a plugin file.
        "__module__": caller.get("__name__", "__main__"),
    }
    return type("".join(map(str.capitalize, re.findall(r"[^\W_]+", path.stem))), (CommandMethod,), namespace)


@stored_as("script")
@dataclass(frozen=True)
class Script:
    """A script and its environment: the `ExternalSoftware` of `from_command`.

    Attributes:
        directory: The script's directory when the method was defined.
        contents: Each file's relative path and bytes: the script's, and then its helpers'.
        command: The program and arguments that run the driver or, without one, the script.
        driver: The file in `DRIVER_DIRECTORY` that implements the protocol, or None if the script does.
        environment: The packages that it needs.
    """

    requires_trust = True

    directory: str
    contents: tuple[tuple[str, bytes], ...]
    command: tuple[str, ...]
    driver: str | None
    environment: Environment

    @property
    def name(self) -> str:
        return self.contents[0][0]

    @property
    def files(self) -> dict[Path, bytes]:
        return {Path(self.directory, name): content for name, content in self.contents}

    @property
    def digest(self) -> str:
        return _compute_digest(self)

    @property
    def description(self) -> str:
        return f"{self.name}, with {self.environment.description or self.command[0]}"

    def get_skip_reason(self) -> str | None:
        if self.environment.is_empty and not shutil.which(self.command[0]):
            return f"it needs {self.command[0]}, which is not on the PATH"
        return self.environment.get_skip_reason()

    def get_versions(self) -> dict[str, str] | None:
        if (versions := self.environment.read_versions()) is None:
            return None
        language = "r-base" if self.driver == "driver.R" else Path(self.command[0]).name
        return versions | {language: versions.get(language) or _query_version(self.command[0], self.environment)}

    def build(self) -> None:
        self.environment.build()

    def start(self) -> None:
        self.get_session()

    def get_session(self) -> Session:
        """Return this process's session, which is restarted if it has exited."""
        with _sessions_lock:
            session = _sessions.get(self.digest)
            if session is None or not session.is_running:
                if session:
                    session.stop()
                self.build()
                command = [*self.command, *([str(DRIVER_DIRECTORY / self.driver)] if self.driver else []), self.name]
                session = Session(command, dict(self.contents), self.environment.get_variables())
                _sessions[self.digest] = session
            return session


class ModelHandle:
    """A fitted model in a session, which is released when its handle is garbage-collected."""

    def __init__(self, session: Session) -> None:
        self.session, self.model_id = session, next(_model_ids)
        weakref.finalize(self, session.release_model, self.model_id)


@stored_as("command_adapter")
class CommandMethod(Method):
    """A method whose fitted model is held by its script's process.

    It keeps the arguments of `fit`, and repeats the fit if the model is lost: after another fit has crashed the
    process, or in a copy that was read from a model file.
    """

    requires_trust = True
    external: ClassVar[Script]
    script_predictions: ClassVar[frozenset[PredictionKind]]

    _handle: ModelHandle | None = None

    @classmethod
    def offers(cls, goal: Goal) -> frozenset[PredictionKind]:
        return cls.script_predictions.union(
            kind for kind, name in PREDICTION_HOOKS.items() if getattr(cls, name) is not getattr(CommandMethod, name)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_handle"}

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self._samples = {"train": train} if validation is None else {"train": train, "validation": validation}
        self._seed, self._handle = int(seed), None
        self._get_handle()

    def sample_outcomes(self, x: Floats) -> Floats:
        return self._call_function("sample_outcomes", x, ["result"])[0]

    def predict_outcomes(self, x: Floats) -> Floats:
        return _to_matrix(self._call_function("predict_outcomes", x, ["result"])[0], len(x))

    def predict_effects(self, x: Floats) -> Floats:
        return _to_matrix(self._call_function("predict_effects", x, ["result"])[0], len(x))

    def predict_policy(self, x: Floats) -> Floats:
        return _to_matrix(self._call_function("predict_policy", x, ["result"])[0], len(x))

    def predict_intervals(self, x: Floats) -> Intervals:
        low, high, average_low, average_high = self._call_function("predict_intervals", x, INTERVAL_ARRAYS)
        return Intervals(_to_matrix(low, len(x)), _to_matrix(high, len(x)), average_low.ravel(), average_high.ravel())

    def _get_handle(self) -> ModelHandle:
        """Return the fitted model's handle, fitting first if no running session holds the model."""
        if self._handle is None or not self._handle.session.is_running:
            handle, train = ModelHandle(type(self).external.get_session()), self._samples["train"]
            extra_properties, extra_arrays = _describe_extra_fields(train, self.sample_type)
            arrays = {
                f"{split}.{name}": getattr(sample, name)
                for split, sample in self._samples.items()
                for name in (*SAMPLE_ARRAYS, *extra_arrays)
                if getattr(sample, name) is not None
            }
            properties = {
                "n_arms": int(train.n_arms),
                "maximize": bool(train.maximize),
                "kinds": train.kinds,
                "outcome_kind": train.outcome_kind,
                "goal": train.goal,
                **extra_properties,
            }
            message = {"function": "fit", "model": handle.model_id, "seed": self._seed, "extra_arrays": extra_arrays}
            handle.session.send_request(
                message | {"parameters": get_parameter_values(self), "sample": properties}, arrays
            )
            self._handle = handle
        return self._handle

    def _call_function(self, function: str, x: Floats, array_names: Iterable[str]) -> list[Floats]:
        handle = self._get_handle()
        message = {"function": function, "model": handle.model_id, "seed": self._seed}
        arrays = handle.session.send_request(message, {"x": x})
        if missing_names := [name for name in array_names if name not in arrays]:
            returned_names = ", ".join(sorted(arrays)) or "none"
            raise ScriptError(f"{function} returned no array named {missing_names[0]}. Arrays found: {returned_names}.")
        return [arrays[name] for name in array_names]


def _describe_extra_fields(sample: Sample, sample_type: type[Sample]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the fields that `sample_type` adds to `Sample`: the scalars' values, and the arrays' element types."""
    scalars, arrays = {}, {}
    for field in fields(sample_type)[len(fields(Sample)) :]:
        value = np.asarray(getattr(sample, field.name))
        if value.ndim or field.name in sample_type.ROW_FIELDS:
            arrays[field.name] = ELEMENT_TYPES.get(value.dtype.kind, "float")
        else:
            scalars[field.name] = value.item()
    return scalars, arrays


def _to_tuple(values: object) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)


def _to_matrix(values: Floats, row_count: int) -> Floats:
    """Return a vector as one column, or as one row if `row_count` is 1. R drops dimensions of length 1."""
    return values.reshape(row_count, -1) if values.ndim < 2 and row_count in (1, values.size) else values


def _add_requirements(requirements: tuple[str, ...], *names: str) -> tuple[str, ...]:
    declared_names = {get_package_name(str(requirement)) for requirement in requirements}
    return (*requirements, *(name for name in names if name not in declared_names))


def _read_file(directory: Path, name: str) -> bytes:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise UsageError(f"Each of helpers must lie in the script's directory or below it; found {name!r}.")
    try:
        return (directory / name).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {directory / name}: {error.strerror}.") from error


@cache
def _compute_digest(script: Script) -> str:
    driver = [(script.driver, (DRIVER_DIRECTORY / script.driver).read_bytes())] if script.driver else []
    files = [(name, content.replace(b"\r\n", b"\n")) for name, content in (*script.contents, *driver)]
    environment = script.environment
    identity = files, script.command, environment.pypi, environment.conda, environment.python
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


@cache
def _query_version(program: str, environment: Environment) -> str:
    """Return the first version number that `program --version` prints."""
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.check_output(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env=environment.get_variables(),
            timeout=VERSION_TIMEOUT,
        )
        if match := re.search(rb"\d+(\.\d+)+", output):
            return match[0].decode()
    return "unknown"
