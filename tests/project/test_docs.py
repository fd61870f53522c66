"""The manual: its commands and snippets run, its site builds, and its search finds the standard terms."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import forked
import pytest

import ctbench
from support import ROOT, make_patient_table

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
MAX_USER_GUIDE_WORDS = 15_000
STANDARD_TERMS = [
    "propensity score", "augmented inverse probability weighting", "AIPW", "ATE", "ATT", "CATE", "positivity",
    "overlap", "unconfoundedness", "restricted mean survival time", "RMST", "confidence interval", "credible interval",
    "significant at the 5% level", "standardized mean difference", "SMD", "GATES", "Bonferroni correction",
    "potential outcomes",
]  # fmt: skip


def shrink_command(arguments):
    """Return the same command on less data. `make` targets, which could run these tests again, are only expanded."""
    if arguments[0] == "make":
        return ["make", "--dry-run", "-C", str(ROOT), *arguments[1:]]
    if arguments[0] == "python":
        return [sys.executable, str(ROOT / arguments[1]), *arguments[2:], "--quick"]
    assert arguments[0] == "ctbench", arguments
    untuned = [] if "--compare" in arguments else ["--trials", "0"]
    quick_method = [] if {"--dose", "--instrument"} & set(arguments) else ["--method", "ridge"]
    options = {"analyze": quick_method, "fit": untuned, "run": ["--draws", "1", "--jobs", "1", *untuned]}
    timing_options = ["--timing-budget", "0"] if "--dry-run" in arguments else []
    return [sys.executable, "-m", *arguments, *options.get(arguments[1], []), *timing_options]


def extract_commands(page):
    """Write the page's files and snippets to the working directory, and yield its commands in order."""
    for index, (language, title, code) in enumerate(CODE_BLOCK.findall(page.read_text())):
        assert language in ("sh", "python", "toml", "text")
        if title:
            Path(title).write_text(code)
        elif language == "python":
            Path(f"snippet_{index}.py").write_text(code)
            yield [sys.executable, f"snippet_{index}.py"]
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                yield shrink_command(shlex.split(line, comments=True))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.stem)
def test_commands_and_snippets_run(page, request):
    """The README's and CONTRIBUTING's commands start real worker processes. The others compute in one process."""
    if page.stem == "external-methods":
        request.getfixturevalue("_allow_builds")
    make_patient_table().assign(id=range(300)).to_csv("trial.csv", index=False)
    make_patient_table(20, seed=1).drop(columns=["arm", "cd4"]).to_csv("new.csv", index=False)
    for command in extract_commands(page):
        if command[0] == sys.executable:
            process = forked.run_python(*command[1:], start_workers=page.parent == ROOT)
        else:
            process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MAKEFLAGS": ""})
        assert process.returncode == 0, f"{shlex.join(command)}\n{process.stdout}{process.stderr}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "leaderboard/README.md"], ids=lambda page: page.stem)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_user_guide_is_within_word_limit():
    (listing,) = re.findall(r":caption: User guide\n.*?\n\n(.*?):::", (ROOT / "docs/index.md").read_text(), re.DOTALL)
    pages = [ROOT / "CONTRIBUTING.md", *(ROOT / f"docs/{name}.md" for name in listing.split())]
    assert ROOT / "docs/analyze.md" in pages
    assert sum(len(page.read_text().split()) for page in pages) < MAX_USER_GUIDE_WORDS


@pytest.mark.slow
def test_site_builds_without_warnings_and_indexes_standard_terms():
    from sphinx.search.en import SearchEnglish

    process = forked.run_python("-m", "sphinx", "--quiet", "--fail-on-warning", ROOT / "docs", "site")
    assert process.returncode == 0, process.stderr

    index = json.loads(Path("site/searchindex.js").read_text().removeprefix("Search.setIndex(").removesuffix(")"))
    english, glossary = SearchEnglish({}), (ROOT / "docs/glossary.md").read_text().lower()
    for term in STANDARD_TERMS:
        assert term.lower() in glossary
        stems = [english.stem(word) for word in re.findall(r"[a-z]{3,}", term.lower()) if word != "the"]
        assert all(stem in index["terms"] for stem in stems), term

    reference = Path("site/api.html").read_text()
    assert [name for name in ctbench.__all__ if f'id="ctbench.{name}"' not in reference] == []
    assert "--missing-outcomes" in Path("site/commands.html").read_text()
    assert "lambda1" in Path("site/catalogue.html").read_text()
