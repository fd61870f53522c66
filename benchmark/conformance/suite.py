"""Running a plugin's checks in a worker, so that a crash or a hang is reported like any other failure."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import product
from pkgutil import resolve_name

from ctbench.conformance.general_checks import DrawChecks, check_corners
from ctbench.contracts import Method, UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.problems import find_problem
from ctbench.problems.checks import Check, Checks, NotApplicable, Violation
from ctbench.registry import Spec
from ctbench.runner.compute import IMPORT_GRACE_SECONDS, ExtendDeadline
from ctbench.runner.worker import Worker, WorkerError, start_external_software
from ctbench.tuning.fitting import PLUGIN_ERRORS


@dataclass(frozen=True)
class CheckResult:
    """The result of one check.

    Attributes:
        title: What the check requires.
        passed: Whether it passed, or None if it does not apply.
        detail: What to fix, or why it does not apply.
    """

    title: str
    passed: bool | None
    detail: str = ""


@dataclass(frozen=True)
class _ChecksKey:
    """Identifies a `Checks` instance by its class and its plugin's code. Every check sends the worker a new `spec`."""

    checks_class: type[Checks]
    text: str
    fingerprint: str
    spec: Spec = field(compare=False)


def check_plugin(spec: Spec, worker: Worker) -> Iterator[CheckResult]:
    """Run the checks of the method or dataset `spec` in `worker`, and yield each result.

    The first check is that the plugin works at all. Unless it passes, no other is run.
    """
    if software := getattr(spec.plugin.load(), "external", None):
        title = "Its environment is built, and its script loads"
        if reason := software.get_skip_reason():
            yield CheckResult(title, None, reason)
            return
        try:
            worker.call(partial(start_external_software, spec))
        except WorkerError as error:
            yield CheckResult(title, False, str(error))
            return
        yield CheckResult(title, True)
    for index, (key, function) in enumerate(_list_checks(spec, worker)):
        try:
            passed, detail = worker.call(partial(_run_check, key, function))
        except WorkerError as error:
            passed, detail = False, f"{error} It must finish, and raise an exception if it cannot continue."
        yield CheckResult(str(function.__doc__).rstrip("."), passed, detail)
        if index == 0 and not passed:
            return


def _list_checks(spec: Spec, worker: Worker) -> Iterator[tuple[_ChecksKey, Check]]:
    """Yield each check with the key of its instance. A dataset's setting is looked up after the general checks."""
    key = _ChecksKey(DrawChecks, spec.text, spec.plugin.fingerprint, spec)
    if issubclass(plugin_class := spec.plugin.load(), Method):
        key = replace(key, checks_class=resolve_name(find_problem(plugin_class.sample_type).method_checks))
        yield from product([key], [*key.checks_class.list_checks(), check_corners])
        return
    yield from product([key], DrawChecks.list_checks())
    try:
        problem = worker.call(lambda extend_deadline: find_problem(type(_get_checks(key).draw.train)))
    except WorkerError as error:
        raise UsageError(f"The dataset {spec.text} cannot make a draw: {error}") from error
    key = replace(key, checks_class=resolve_name(problem.dataset_checks))
    yield from product([key], key.checks_class.list_checks())


@lru_cache(maxsize=1)
def _get_checks(key: _ChecksKey) -> Checks:
    """Return the instance through which a plugin's checks share their fits while the worker lives."""
    return key.checks_class(key.spec)


def _run_check(key: _ChecksKey, function: Check, extend_deadline: ExtendDeadline) -> tuple[bool | None, str]:
    extend_deadline(1, IMPORT_GRACE_SECONDS)
    checks = _get_checks(key)
    checks.extend_deadline = lambda fit_count: extend_deadline(fit_count, 0.0)
    try:
        if issubclass(key.spec.plugin.load(), Method):
            start_external_software(key.spec, extend_deadline)  # an earlier check may have ended it
        function(checks)
    except NotApplicable as reason:
        return None, str(reason)
    except Violation as violation:
        return False, str(violation)
    except PLUGIN_ERRORS as error:
        return False, f"{describe_exception(error)}. Fix this error."
    return True, ""
