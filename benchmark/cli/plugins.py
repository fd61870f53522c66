"""The commands for authors of plugins: `new` and `check`."""

import keyword
import re
import textwrap
from enum import StrEnum
from pathlib import Path
from string import Template
from typing import Annotated

import typer
from typer import Argument, Option

from ctbench.cli.common import reserve_stdout

TEMPLATE_DIRECTORY = Path(__file__).parents[1] / "templates"


class PluginKind(StrEnum):
    method = "method"
    dataset = "dataset"


class Setting(StrEnum):
    arms = "arms"
    survival = "survival"
    dose = "dose"
    instrument = "instrument"


class Language(StrEnum):
    python = "python"
    r = "r"


# For each language: the script's suffix, and the example of a requirement in its plugin file.
SCRIPT_TEMPLATE_FIELDS = {
    Language.python: ("_script.py", 'pypi=["numpy"],  # such as "xgboost>=3". Add python="3.12" for another Python.'),
    Language.r: (".R", 'conda=["r-base"],  # packages of conda-forge, such as "r-grf=2.6.1"'),
}


def create_plugin(
    kind: Annotated[PluginKind, Argument(description="The kind of plugin to write.")],
    name: Annotated[str, Argument(description="Its name, such as my_forest or methods/my_forest.")],
    language: Annotated[
        Language | None,
        Option(description="Write a method as a script in this language, with an environment of its own."),
    ] = None,
    setting: Annotated[Setting, Option(description="The problem setting that the plugin is for.")] = Setting.arms,
) -> None:
    """Write a working, commented plugin to start from."""
    from ctbench.contracts import UsageError
    from ctbench.registry import DATASET, METHOD, list_plugins

    path = Path(name.removesuffix(".py") + ".py")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,63}", path.stem) or keyword.iskeyword(path.stem):
        raise UsageError(f"{path.stem!r} cannot name a plugin. Use letters, digits and underscores, as in my_forest.")
    prefix = "" if setting == Setting.arms else f"{setting}_"
    templates, substitutions = {path: f"{prefix}{kind}.txt"}, {"name": path.stem, "path": f"./{path.name}"}
    if language and prefix:
        raise UsageError(f"--language has a template for --setting arms alone; found --setting {setting}.")
    if language and kind != PluginKind.method:
        raise UsageError(f"--language is for methods; found a {kind}.")
    if language:
        suffix, substitutions["requirements"] = SCRIPT_TEMPLATE_FIELDS[language]
        # Every Python file in methods/ is imported as a method, so a clone keeps scripts in a subdirectory.
        substitutions["script"] = ("scripts/" if (path.parent / "scripts").is_dir() else "") + path.stem + suffix
        templates = {path: "external_method.txt", path.parent / substitutions["script"]: f"script_{language}.txt"}
    if existing_path := next(filter(Path.exists, templates), None):
        raise UsageError(f"{existing_path} already exists, and was not changed. Choose another name.")
    if path.stem in ("all", *list_plugins(METHOD if kind == PluginKind.method else DATASET)):
        raise UsageError(f"The name {path.stem!r} clashes with an existing {kind}. Choose another name.")
    # The suffix keeps the class from shadowing a name that the template imports.
    class_name = "".join(word[:1].upper() + word[1:] for word in path.stem.split("_")) + kind.title()
    for output_path, template_name in templates.items():
        template = Template((TEMPLATE_DIRECTORY / template_name).read_text(encoding="utf-8"))
        with output_path.open("x", encoding="utf-8") as file:
            file.write(template.safe_substitute(substitutions, class_name=class_name))
    print(f"Wrote {' and '.join(map(str, templates))}. Next: ctbench check {path}")


def check_plugins(
    plugins: Annotated[
        list[str], Argument(metavar="NAME_OR_FILE...", description="Methods or datasets, or their files.")
    ],
    timeout: Annotated[float, Option(metavar="S", description="Seconds allowed per fit.")] = 120,
) -> None:
    """Run the conformance checks on plugins. The exit status is 1 if a check fails."""
    from ctbench import conformance
    from ctbench.contracts.errors import format_count
    from ctbench.registry.specs import resolve_any_kind
    from ctbench.reporting.tables import to_single_line
    from ctbench.runner.requests import check_timeout
    from ctbench.runner.worker import Worker

    check_timeout(timeout)
    failure_count, has_passes = 0, False
    with reserve_stdout() as stdout, Worker(timeout) as worker:
        for spec in [spec for text in plugins for spec in resolve_any_kind(text)]:
            print(to_single_line(spec.text), file=stdout)
            for verdict in conformance.check_plugin(spec, worker):
                label = {True: "ok  ", False: "FAIL", None: "skip"}[verdict.passed]
                reason = f": {verdict.detail}" if verdict.passed is None else ""
                print(f"  {label} {verdict.title}{reason}", file=stdout, flush=True)
                has_passes |= bool(verdict.passed)
                if verdict.passed is False:
                    failure_count += 1
                    print(textwrap.indent(textwrap.fill(to_single_line(verdict.detail), 100), " " * 7), file=stdout)
        success_message = "All checks passed." if has_passes else "No check was run."
        print(f"{format_count(failure_count, 'check')} failed." if failure_count else success_message, file=stdout)
    raise typer.Exit(int(failure_count > 0))
