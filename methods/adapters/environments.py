"""Environments of packages from PyPI and conda-forge, each built once in ctbench's cache."""

import fcntl
import hashlib
import json
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryFile

from ctbench.contracts import UsageError
from ctbench.contracts.external import BuildError, ProcessGroup
from ctbench.contracts.types import stored_as

CACHE_VARIABLE, BUILD_VARIABLE = "CTBENCH_ENVIRONMENTS", "CTBENCH_BUILD_ENVIRONMENTS"
MANIFEST_NAME = "ctbench-versions.json"  # written last, so an interrupted build has none
RUNNING_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
REQUIREMENT_PATTERN = re.compile(r"(?!.*::)([A-Za-z0-9_][\w.-]*)([ \[<>=!~@;].*)?")
# These would make another interpreter load packages from outside its environment.
HOST_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "R_HOME", "R_LIBS", "R_LIBS_SITE")
MAX_OUTPUT_BYTES = 1500  # of a process's output in an error message

log = logging.getLogger("ctbench")


@stored_as("environment")
@dataclass(frozen=True)
class Environment:
    """The packages that a script needs. With no requirements and no `python`, programs come from the PATH.

    Attributes:
        pypi: Requirements from PyPI, in pip's syntax.
        conda: Requirements from conda-forge, in conda's syntax.
        python: A Python version such as "3.12", or None if Python is not needed.
    """

    requires_trust = True

    pypi: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    python: str | None = None

    def __post_init__(self) -> None:
        for requirement in (*self.pypi, *self.conda):
            if not (isinstance(requirement, str) and REQUIREMENT_PATTERN.fullmatch(requirement)):
                raise UsageError(
                    f"Expected a package of PyPI or conda-forge, such as 'numpy>=2' or 'r-grf'; found {requirement!r}."
                )
        if self.python is not None and not (isinstance(self.python, str) and re.fullmatch(r"3\.\d+", self.python)):
            raise UsageError(f'python must be a version as text, such as "3.12"; found {self.python!r}.')

    @property
    def is_empty(self) -> bool:
        return not (self.pypi or self.conda or self.python)

    @property
    def directory(self) -> Path:
        """The environment's directory in the cache. Methods with equal requirements share it."""
        root = Path(os.environ.get(CACHE_VARIABLE) or "~/.cache/ctbench/environments").expanduser().absolute()
        key = repr((sorted(self.pypi), sorted(self.conda), self.python, sys.platform, platform.machine()))
        label = get_package_name((*self.pypi, *self.conda, "python")[0])
        return root / f"{label}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"

    @property
    def description(self) -> str:
        """The requirements and their sources, for `ctbench show` and error messages."""
        sources = {"PyPI": self.pypi, "conda-forge": self.conda}
        parts = [f"{', '.join(requirements)} from {name}" for name, requirements in sources.items() if requirements]
        return "; ".join([*parts, f"Python {self.python}"] if self.python else parts)

    def get_variables(self) -> dict[str, str]:
        """Return the environment variables of a process that runs in this environment."""
        if self.is_empty:
            return dict(os.environ)
        return {name: value for name, value in os.environ.items() if name not in HOST_VARIABLES} | {
            "PATH": os.pathsep.join([str(self.directory / "bin"), os.environ.get("PATH", os.defpath)]),
            "PYTHONNOUSERSITE": "1",
            "R_LIBS_USER": os.devnull,
            "CONDA_PREFIX": str(self.directory),
        }

    def read_versions(self) -> dict[str, str] | None:
        """Return the installed version of each requirement, or None if the environment is not built."""
        if self.is_empty:
            return {}
        if self.python and not (self.directory / "bin/python").exists():  # its base interpreter was uninstalled
            return None
        try:
            return dict(json.loads((self.directory / MANIFEST_NAME).read_bytes()))
        except OSError, ValueError:
            return None

    def get_skip_reason(self) -> str | None:
        """Return why the environment cannot be built here, or None if it can be or has been."""
        if self.read_versions() is not None:
            return None
        if os.environ.get(BUILD_VARIABLE) == "0":
            return f"its environment is not built, and {BUILD_VARIABLE} is 0"
        if shutil.which("micromamba") or (shutil.which("uv") and not self.conda):
            return None
        return f"building its environment needs {'' if self.conda else 'uv or '}micromamba, which is not on the PATH"

    def build(self) -> None:
        """Build the environment unless it is cached. Concurrent callers wait for the first one.

        Raises:
            BuildError: If a tool is missing or fails, or the cache cannot be written.
        """
        if self.read_versions() is not None:
            return
        if reason := self.get_skip_reason():
            raise BuildError(f"It cannot run here: {reason}.")
        directory = self.directory
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            with Path(f"{directory}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if self.read_versions() is not None:
                    return
                log.warning("Building an environment, once, in %s: %s.", directory, self.description)
                # Neither kind of environment can be moved, so it is built in place.
                if directory.exists():
                    shutil.rmtree(directory)
                for command in self._list_build_commands():
                    self._run_tool(command, lock.fileno())
                (directory / MANIFEST_NAME).write_text(json.dumps(self._find_installed_versions()))
        except OSError as error:
            raise BuildError(f"Cannot build {directory}: {error}. {CACHE_VARIABLE} sets its directory.") from error

    def _list_build_commands(self) -> list[list[str]]:
        """Return the commands that build the environment.

        uv installs from PyPI. micromamba supplies conda's packages, and any Python but the running one.
        """
        uv, micromamba, directory = shutil.which("uv"), shutil.which("micromamba"), str(self.directory)
        if micromamba and (self.conda or not uv or self.python != RUNNING_PYTHON):
            packages = [*self.conda, *([f"python={self.python}", "pip"] if self.python else [])]
            channel = ["--override-channels", "--channel", "conda-forge"]
            commands = [[micromamba, "create", "--yes", "--quiet", "--prefix", directory, *channel, *packages]]
        else:
            interpreter = sys.executable if self.python == RUNNING_PYTHON else str(self.python)
            commands = [[str(uv), "venv", "--quiet", "--no-project", "--python", interpreter, directory]]
        python = f"{directory}/bin/python"
        installer = [uv, "pip", "install", "--python", python] if uv else [python, "-I", "-m", "pip", "install"]
        return [*commands, [*installer, "--quiet", *self.pypi]] if self.pypi else commands

    def _run_tool(self, command: list[str], lock_descriptor: int) -> None:
        """Run a build command. It inherits the lock, so no build starts while a killed build's tool still writes."""
        variables = {name: value for name, value in os.environ.items() if name not in HOST_VARIABLES}
        with TemporaryFile() as output:
            group = ProcessGroup(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.directory.parent,  # away from the configuration of the user's project
                env={"UV_SYSTEM_CERTS": "true", "NO_COLOR": "1"} | variables,
                pass_fds=[lock_descriptor],
            )
            try:
                return_code = group.process.wait()
            finally:
                group.stop()
            if return_code:
                output.seek(0)
                message = decode_tail(output.read())
                raise BuildError(f"{Path(command[0]).name} could not install {self.description}: {message}")

    def _find_installed_versions(self) -> dict[str, str]:
        conda_records = (path.stem.rsplit("-", 2) for path in self.directory.glob("conda-meta/*-*-*.json"))
        installed = {get_package_name(name): version for name, version, _ in conda_records}
        site_packages = list(map(str, self.directory.glob("lib/python*/site-packages")))
        installed |= {get_package_name(dist.name): dist.version for dist in distributions(path=site_packages)}
        names = map(get_package_name, (*self.pypi, *self.conda))
        return {name: installed.get(name, "not installed") for name in names}


def get_package_name(requirement: str) -> str:
    """Return the normalised name with which `requirement` begins."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def decode_tail(output: bytes) -> str:
    """Return the last `MAX_OUTPUT_BYTES` of a process's `output`, as text."""
    return output[-MAX_OUTPUT_BYTES:].decode(errors="replace").strip()
