"""Whether stars, intervals and ranges of ranks mean what they say, and what a wide leaderboard costs to show.

Stars are measured on the published IHDP records, a board's interval on ridge's scores there, and the overall ranking
on simulated scores.
"""

import io
import tempfile

import common
import numpy as np
from rich.console import Console
from scipy.special import ndtri

import ctbench
from ctbench.contracts import Record, Settings
from ctbench.leaderboard.inference import compare_errors, compare_scores, compute_bootstrap_t_interval
from ctbench.leaderboard.overall import build_overall_rankings
from ctbench.leaderboard.presentation.overview import build_terminal_tables
from ctbench.leaderboard.published import load_published_records
from ctbench.leaderboard.ranking import MIN_AGREEMENT, Board, build_boards
from ctbench.leaderboard.score_matrix import ScoreMatrix, compute_agreement
from ctbench.leaderboard.win_rates import WinRates
from ctbench.problems import METRICS
from ctbench.reporting.formats import print_tables

METHOD_COUNT, DRAW_COUNT, LEADER_WIN_SHARE = 24, 30, 0.8
rng = np.random.default_rng(0)


def build_sheet(errors: np.ndarray) -> ScoreMatrix:
    return ScoreMatrix(METRICS["pehe"], True, errors, np.zeros(errors.shape, bool))


def measure_stars(board: Board) -> None:
    errors, repetition_count = board.score_matrix.values, common.select_size(500, 3)
    methods, constant = list(range(len(errors))), [row.first_record.method for row in board.rows].index("constant")
    samples = (errors[:, rng.choice(errors.shape[1], 10, replace=False)] for _ in range(repetition_count))
    starred = np.array([compare_errors(sample).find_possible_best(methods) for sample in samples])
    print(f"{len(errors)} methods on ten random IHDP draws, {repetition_count} times:")
    print(f"  further stars: {starred.sum(axis=1).mean() - 1:.2f}; constant: {starred[:, constant].mean():.1%}")

    print("All methods equal (each draw's errors shuffled among them):")
    for draw_count in (3, 12, 96):
        results = []
        for _ in range(repetition_count):
            sheet = build_sheet(rng.permuted(errors[:, rng.choice(errors.shape[1], draw_count, replace=False)], axis=0))
            tasks = np.array_split(np.arange(draw_count), min(4, draw_count))
            gaps = np.hstack(
                [sheet.select_draws(task).compute_excess_pseudovalues(np.zeros(len(errors), bool)) for task in tasks]
            )
            stars = [
                tests.find_possible_best(methods) for tests in (compare_errors(sheet.values), compare_scores(gaps))
            ]
            results.append(
                [*(1 - np.mean(stars, axis=1)), compute_agreement(sheet.compute_win_indicators()) >= MIN_AGREEMENT]
            )
        on_task, on_family, votes = np.mean(results, axis=0)
        print(
            f"  {draw_count} draws: one loses its star {on_task:.1%} (as a family {on_family:.1%}); votes {votes:.1%}"
        )


def measure_interval_coverage() -> None:
    """Print the coverage of a board's interval, in resamples of the draws, whose overall mean stands for the truth."""
    with tempfile.TemporaryDirectory() as directory:
        draws, store = common.select_size(100, 3), f"{directory}/ridge.db"
        results = ctbench.run("ridge", "ihdp", draws=draws, trials=0, jobs=1, store=store, progress=False)
    scores, repetition_count = np.array([record.metrics["pehe"] for record in results]), common.select_size(3000, 3)
    rng = np.random.default_rng(0)
    print("Coverage of untuned ridge's mean root PEHE, by the bootstrap-t interval unclipped and clipped to the range:")
    for draws in (100, 10, 3):
        unclipped = np.array([compute_bootstrap_t_interval(rng.choice(scores, draws)) for _ in range(repetition_count)])
        clipped = np.array([METRICS["pehe"].clip_interval(interval) for interval in unclipped])
        for name, (low, high) in (("unclipped", unclipped.T), ("clipped", clipped.T)):
            covered = np.mean((low <= scores.mean()) & (scores.mean() <= high))
            print(f"  {draws} draws, {name}: covers {covered:.1%}; below 0 in {np.mean(low < 0):.1%}")


def simulate_win_rates(skills: np.ndarray, family_count: int, family_share: float) -> WinRates:
    """Return the win rates of log errors that are minus a skill, plus a fit to the family, plus the draw's noise.

    Two methods' log errors differ with variance 1, of which `family_share` is between families. Every task votes.
    """
    shape = family_count, len(skills)
    fits, noise = rng.normal(size=(*shape, 1)), rng.normal(size=(*shape, DRAW_COUNT))
    errors = np.exp(np.sqrt(family_share / 2) * fits + np.sqrt((1 - family_share) / 2) * noise - skills[:, None])
    shares = np.mean(errors[:, :, None] < errors[:, None], axis=3)
    shares[:, *np.diag_indices(len(skills))] = np.nan
    return WinRates(shares, np.zeros(len(skills), bool))


def measure_rank_ranges(published: WinRates) -> None:
    """Print the coverage of rank ranges. Skills follow the `published` win rates, and the leader beats the next 80%."""
    rates = np.sort(published.rates[published.is_ranked])[::-1]
    rival_skills = np.sqrt(4 / 3) * ndtri(rates[1:METHOD_COUNT])  # which about reproduces those rates
    skills = np.array([rival_skills[0] + ndtri(LEADER_WIN_SHARE), *rival_skills])
    similar_pairs = (np.abs(published.head_to_head - LEADER_WIN_SHARE) < 0.1) & published.participation.all(axis=0)
    deviation = np.nanmean(published.win_shares[:, similar_pairs].std(axis=0, ddof=1))
    print(
        f"Published pairs that win 70% to 90% of their comparisons: SD of that share between families {deviation:.2f}"
    )

    repetition_count, true_ranks = common.select_size(1000, 2), np.arange(1, len(skills) + 1)
    print(f"{len(skills)} methods, {DRAW_COUNT} draws a family, {repetition_count} times:")
    scenarios = [(count, share, skills) for count in (16, 9, 7) for share in (0.2, 0.4, 0.5, 0.6)]
    for family_count, family_share, true_skills in [*scenarios, (16, 0.4, 1e-9 * skills)]:
        samples = [simulate_win_rates(true_skills, family_count, family_share) for _ in range(repetition_count)]
        best, worst = np.array([sample.rank_ranges for sample in samples]).transpose(2, 0, 1)
        coverage = np.mean((best <= true_ranks) & (true_ranks <= worst), axis=0)
        separated = np.mean([sample.differences.lower_bounds[1, 0] > 0 for sample in samples])
        deviation = np.mean([sample.win_shares[:, 0, 1].std(ddof=1) for sample in samples])
        print(
            f"  {family_count} families, {family_share:.0%} of the variance between them (SD {deviation:.2f})"
            f"{'' if true_skills is skills else ', all methods nearly equal'}: ranges cover {coverage.mean():.1%}, "
            f"at worst {coverage.min():.1%}; the leader is separated from the runner-up {separated:.1%}, "
            f"from all {np.mean(worst[:, 0] == 1):.1%}"
        )


def measure_first_probabilities(published: WinRates) -> None:
    """Compare the lattice with plain Monte Carlo on the jackknife's multivariate t distribution."""
    left_out = published.rates_without_each_family[:, published.is_ranked]
    family_count, sample_count = len(left_out), common.select_size(1_000_000, 1000)
    deviations = (left_out - left_out.mean(axis=0)) * np.sqrt(1 - 1 / family_count)
    scales = np.sqrt(rng.chisquare(family_count - 1, (sample_count, 1)) / (family_count - 1))
    samples = published.rates[published.is_ranked] + rng.normal(size=(sample_count, family_count)) / scales @ deviations
    expected = np.bincount(samples.argmax(axis=1), minlength=left_out.shape[1]) / sample_count
    error = np.abs(published.first_probabilities[published.is_ranked] - expected).max()
    print(f"P(first) on the headline board is within {100 * error:.2f} points of {sample_count:,} random samples")


def simulate_records(family_count: int, design_count: int, method_count: int) -> list[Record]:
    """Return records of simulated families that were run in turn, with five draws of each design."""
    names = ["nie_wager", "acic2017", "grf", "kunzel", "powers", "curth", "hahn", "kennedy", "labelled", "nsabp"]
    records = []
    for family in names[:family_count]:
        goal, metric = ("policy", "regret") if family in ("labelled", "nsabp") else ("effects", "pehe")
        for draw in range(1, 5 * design_count + 1):
            design = draw % design_count
            traits = {
                "rows": 100 * (1 + design),
                "covariates": 10 * design,
                "overlap": design / design_count,
                "arms": 2,
            }
            fields = {"dataset_params": {"design": str(design)}, "traits": traits}
            for method in range(method_count):
                error = float(2.0**design * rng.lognormal(method / 20, 0.3))
                identity = (family, f"method_{method}", draw, "ok", Settings(), "0", goal, metric, True)
                records.append(Record(*identity, {metric: error}, seconds=rng.random(), **fields))
    return records


def time_ranking() -> None:
    records = simulate_records(*common.select_size((10, 33, 30), (3, 3, 3)))
    screen = io.StringIO()
    seconds, _ = common.measure_cpu_time(
        lambda: print_tables(build_terminal_tables(build_boards(records)), Console(file=screen))
    )
    tasks = len({(record.dataset, record.dataset_params["design"]) for record in records})
    lines = screen.getvalue().count("\n")
    print(f"Ranking and printing {len(records):,} records of {tasks} tasks: {seconds:.2f} CPU seconds, {lines} lines")


if __name__ == "__main__":
    ihdp = build_boards(load_published_records("ihdp"))[0]
    measure_stars(ihdp)
    measure_interval_coverage()
    effects = build_overall_rankings(build_boards(load_published_records()), include_intervals=False)[0]
    measure_rank_ranges(effects.win_rates)
    measure_first_probabilities(effects.headline.win_rates)
    time_ranking()
