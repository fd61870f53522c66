"""The site's pages on installation and on the protocol. They do not depend on a link to the repository."""

import os
import re

from ctbench.contracts import UsageError
from ctbench.contracts.record import PROTOCOL
from ctbench.leaderboard.goals import GOALS
from ctbench.leaderboard.labels import DEVELOPMENT, PROSPECTIVE, TEST, list_families
from ctbench.leaderboard.presentation.notes import UNCONFOUNDEDNESS_NOTE
from ctbench.leaderboard.tasks import SLICES
from ctbench.leaderboard.win_rates import MIN_FAMILY_COUNT
from ctbench.problems import METRICS
from ctbench.reporting.documents import Page, Section
from ctbench.reporting.tables import Table

REPOSITORY_VARIABLE = "CTBENCH_REPOSITORY"
ENSEMBLE_HISTORY = (
    "`ensemble` was not built blind to the older test families. Results on `acic2016`, `colon`, `nsw`, `randhie` and "
    "`star` were published, and every older generator was in the repository, before it was rebuilt as revision 2. "
    "Three instances of `acic2016` helped to shape the forests that it shares with `bart` and `bcf`. Revision 3 was "
    "made with revision 2's results on all of them known, and was frozen at commit aaf64a5, before the prospective "
    "families entered."
)
QUICK_START_COMMANDS = {
    "See the published results, which ship with ctbench.": "ctbench leaderboard --published",
    "Tune and score one method on one dataset.": "ctbench run --method deeptreat --dataset ihdp",
    "Fetch ACIC and the real tables, once.": "ctbench download",
    "Write an example table. It prints the command that says what works there, and for whom.": "ctbench example",
}
NEW_METHOD_COMMANDS = {
    "Write a working plugin, then put your own fit and predictions in it.": "ctbench new method my_method",
    "Check that it keeps the contract.": "ctbench check my_method.py",
    "Rank it among the published results, without refitting them.": "ctbench run -m ./my_method.py -d ihdp --compare",
}


def get_repository_url() -> str | None:
    """Return the repository's URL from the environment variable CTBENCH_REPOSITORY, or None if it is not set.

    Raises:
        UsageError: If the value is not an HTTPS URL.
    """
    url = os.environ.get(REPOSITORY_VARIABLE, "").rstrip("/")
    if url and not re.fullmatch(r"https://[\w.:/~-]+", url):
        raise UsageError(f"{REPOSITORY_VARIABLE} must be a URL like https://HOST/OWNER/NAME; found {url!r}.")
    return url or None


def build_install_page(repository_url: str | None) -> Page:
    """Return the installation page. It links to the manual if `repository_url` is known."""
    requirements = (
        "You need Python 3.14 or later, on Linux or on a Mac with Apple silicon and Homebrew's libomp. On Python 3.15, "
        "pip builds EconML from source, which needs a C compiler. On Linux, pip installs torch's CUDA build, of "
        "several gigabytes, unless you install its CPU build first."
    )
    instructions = {"Make an environment.": "python3 -m venv .venv && source .venv/bin/activate"}
    if repository_url:
        instructions["Install ctbench."] = f"pip install git+{repository_url}"
    else:
        instructions["Install ctbench, from the directory of its source."] = "pip install ."
    manual_link = _link_documents(repository_url, {"The manual": "README.md"})
    contributing_link = _link_documents(repository_url, {"Contributing": "CONTRIBUTING.md"})
    sections = [
        Section("", [requirements], instructions=instructions),
        Section("First steps", instructions=QUICK_START_COMMANDS, related_links=manual_link),
        Section("Add your method", instructions=NEW_METHOD_COMMANDS, related_links=contributing_link),
    ]
    return Page("Install", sections)


def build_protocol_page(repository_url: str | None) -> Page:
    """Return the summary of the protocol. It links to the manual if `repository_url` is known."""
    data_text = [
        "A draw depends only on its dataset, that dataset's parameters and its number. Every method gets the same "
        "draws, so every comparison is paired. Neither a method nor the tuner sees the truth or the test outcomes.",
        "Most tasks have simulated outcomes, because only then is each person's true effect known. On real data, "
        f"scores and their intervals are estimated from held-out rows. {UNCONFOUNDEDNESS_NOTE}",
    ]
    tuning_text = [
        "Each draw is tuned afresh on its validation rows, and each board's notes give the number of trials. The "
        "first trial is the method's defaults, and another replaces it only if it is better by more than a standard "
        "error. Times are CPU seconds, tuning included. A draw that fails counts as a loss."
    ]
    roles_text = [
        "Defaults, priors and members of methods are chosen on unpublished draws of the development families. All "
        "others are test families, and all are public. A test family is prospective for a revision of a method if it "
        "entered the repository after that revision was frozen, which is the strongest evidence here.",
        ENSEMBLE_HISTORY,
        "`policy_tree` searches every tree because a greedy one fell short of its authors' results on one of "
        "`policy_designs`.",
    ]
    roles = PROSPECTIVE, TEST, DEVELOPMENT
    families_by_role = {role.capitalize(): ", ".join(names) for role in roles if (names := list_families(role))}
    ranking_text = [
        "A board is ranked by the mean score or, where its tasks differ in scale, by how far a method is behind each "
        "task's best. A method loses a star when any rival beats it on that figure in a one-sided paired test at "
        "0.05 / (methods − 1), so the truly best method keeps its star about 95% of the time.",
        "Overall, methods are ranked by win rate: the share of meetings won, where two methods meet on each draw. "
        "Each family has the same weight, and families that share covariates share one. Where a method does not "
        "apply, it neither wins nor loses. A task votes if it separates the methods, and if some method "
        "beats predicting nothing or the task is a test of no effect.",
        "Ranges of ranks, probabilities of being first and the gaps' intervals come from leaving out one family at a "
        f"time, and need {MIN_FAMILY_COUNT} independent families. “Not shown” never means that two methods are equal.",
    ]
    slices_text = ["The overall board is worked out again on the draws of each kind."]
    slice_rows = [[definition.title, definition.threshold] for definition in SLICES.values()]
    metrics_text = ["`ctbench leaderboard --metric KEY` ranks by any of these."]
    documents = {"The protocol in full": "docs/protocol.md", "Ranking in full": "docs/ranking.md"}
    links = _link_documents(repository_url, documents)
    sections = [
        Section("", [f"What makes two rows comparable, under protocol {PROTOCOL}."], related_links=links),
        Section("What is predicted and scored", facts={goal.title: goal.description for goal in GOALS.values()}),
        Section("The same data", data_text),
        Section("The same tuning", tuning_text),
        Section("Development, test and prospective families", roles_text, families_by_role),
        Section("Ranks, stars and win rates", ranking_text),
        Section("Who wins where", slices_text, tables=[Table("", ["Draws with", "Meaning"], slice_rows, (), (0, 1))]),
        Section("Metrics", metrics_text, tables=[_build_metrics_table()]),
    ]
    return Page("Protocol", sections)


def _build_metrics_table() -> Table:
    rows = []
    for key, metric in METRICS.items():
        direction = (
            "the outcome's own direction" if metric.direction == "outcome" else metric.describe_direction(maximize=True)
        )
        rows.append([key, metric.title, direction])
    return Table("", ["Key", "Metric", "Direction"], rows, text_columns=(0, 1, 2), wraps_text=True)


def _link_documents(repository_url: str | None, paths: dict[str, str]) -> dict[str, str]:
    return {text: f"{repository_url}/blob/HEAD/{path}" for text, path in paths.items()} if repository_url else {}
