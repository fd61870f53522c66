"""The content of the site and of the published Markdown, tested without a browser."""

import csv
import html
import re
import shlex
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import typer
from in_process import run_in_process

from ctbench import UsageError
from ctbench.cli import app
from ctbench.contracts.files import REPORT_KIND
from ctbench.leaderboard.parameter_sweeps import find_sweeps
from ctbench.leaderboard.presentation import figures
from ctbench.leaderboard.presentation.figures import draw_score_figure, draw_sweep_figure, draw_time_figure
from ctbench.leaderboard.presentation.overview import build_sweep_table
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.site import guides
from ctbench.leaderboard.site.documents import build_site
from ctbench.leaderboard.site.markdown import build_markdown_files
from ctbench.leaderboard.site.outline import Outline
from ctbench.reporting import scatter
from ctbench.reporting.documents import Section, compute_bar_positions, render_page
from ctbench.reporting.figures import render_figure, use_figure_style
from ctbench.reporting.tables import IntervalBars
from ctbench.store import Store
from ctbench.store.exchange import read_records
from support import ROOT, make_record, make_series


def read_page_text(page):
    main = page.read_text().partition("<main ")[2].partition(">")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", main.replace("<wbr>", ""))).split())


@pytest.mark.slow
def test_every_link_resolves_and_every_page_is_reachable(site_directory):
    visited, pending = set(), [site_directory / "index.html"]
    while pending:
        page = pending.pop()
        if page not in visited:
            visited.add(page)
            for link in re.findall(r'<a [^>]*href="(.*?)"', page.read_text()):
                path, _, anchor = link.partition("#")
                pending.append((page.parent / path.partition("?")[0]).resolve() if path else page)
                assert not anchor or f'id="{anchor}"' in pending[-1].read_text()
    assert visited == {path for path in site_directory.rglob("*") if path.is_file()}
    assert {path.stem for path in site_directory.glob("tasks/*")} == {
        "curth-design-i", "curth-design-ii", "nsabp-kappa-1", "nsabp-kappa-2",
    }  # fmt: skip
    assert all(map(REPORT_KIND.matches, visited))


@pytest.mark.slow
def test_method_page_shows_stars_time_and_metric_direction(site_directory):
    ensemble_text, deeptreat_text = (
        read_page_text(site_directory / f"methods/{name}.html") for name in ("ensemble", "deeptreat")
    )
    assert re.search(r"ctbench's own\. It was developed on .* development families: costs, .*ihdp", ensemble_text)
    assert (
        "On 6 of the 7 boards that rank it and tell methods apart, and on 6 of the 6 of test families." in ensemble_text
    )
    assert "20 CPU seconds a draw, tuning included, on its median board. They range from 2.0 to 20." in ensemble_text
    assert "kunzel test 1* of 10 root PEHE lower" in ensemble_text
    assert "ctbench's own" not in deeptreat_text
    assert re.search(
        r"nsabp development 2 of 3 accuracy higher [^a-z]+ to [^a-z]+ 79\.0% \(private data\)", deeptreat_text
    )


@pytest.mark.slow
def test_no_page_suggests_secrecy_and_ensemble_history_is_stated(site_directory, markdown_files):
    pages = {path.name: read_page_text(path) for path in site_directory.rglob("*.html")}
    pages |= {name: content.decode() for name, content in markdown_files.items()}
    assert [name for name, text in pages.items() if re.search("seal|secret", name + text, re.IGNORECASE)] == []
    assert all("before it was rebuilt" in pages[name] for name in ("ensemble.html", "protocol.html"))


@pytest.mark.slow
def test_only_paper_scores_from_private_data_are_marked_private(site_directory):
    assert "Paper (private data)" in read_page_text(site_directory / "datasets/nsabp.html")
    assert "private" not in read_page_text(site_directory / "datasets/ihdp.html")
    rows = list(csv.DictReader((site_directory / "results.csv").read_text().splitlines()))
    assert {(row["dataset"], row["paper_data_is_private"]) for row in rows if row["paper"]} == {
        ("ihdp", "False"), ("nsabp", "True"),
    }  # fmt: skip


def test_family_run_rotated_and_separately_has_one_page_per_task():
    rotated = [make_record("a", draw, 1, "grf", dataset_params={"design": "xy"[draw % 2]}) for draw in range(1, 5)]
    (family,) = Outline(
        build_boards(rotated + make_series("a", [1, 2], "grf:design=x", dataset_params={"design": "x"}))
    ).families
    assert family.main_board.title == "grf (pooled)"
    assert sorted(board.title for board in family.task_boards) == ["grf", "grf:design=x", "grf:design=y"]


@pytest.mark.slow
def test_released_records_build_site_and_markdown():
    boards = build_boards(read_records(ROOT / "tests/stored/records-1.jsonl"))
    files = build_site(boards, {}, {}) | build_markdown_files(boards)
    for board in boards:
        name = board.first_record.dataset.partition(":")[0]
        assert board.rows[0].label in html.unescape(files[f"datasets/{name}.html"].decode())
        assert f"boards/{name}.md" in files["README.md"].decode()


@pytest.mark.slow
def test_repository_is_linked_only_if_its_url_is_set(monkeypatch, site_directory):
    assert not any("https://" in page.read_text() for page in site_directory.glob("*.html"))
    monkeypatch.setenv("CTBENCH_REPOSITORY", "https://example.org/owner/name/")
    files = build_site(build_boards(make_series("a", [1, 2])), {}, {})
    assert b'<a href="https://example.org/owner/name">Repository</a>' in files["methods/a.html"]
    assert b"pip install git+https://example.org/owner/name<" in files["install.html"]
    pages = re.findall(r'/blob/HEAD/(.*?)"', (files["install.html"] + files["protocol.html"]).decode())
    assert [(ROOT / page).exists() for page in pages] == [True] * 4
    monkeypatch.setenv("CTBENCH_REPOSITORY", "javascript:alert(1)")
    with pytest.raises(UsageError, match="CTBENCH_REPOSITORY must be a URL"):
        build_site([], {}, {})


@pytest.mark.parametrize("command", [*guides.QUICK_START_COMMANDS.values(), *guides.NEW_METHOD_COMMANDS.values()])
def test_install_page_commands_parse(command):
    program, name, *arguments = shlex.split(command)
    assert program == "ctbench"
    typer.main.get_command(app).commands[name].make_context(name, arguments)


def test_standalone_page_has_no_leaderboard_content_and_is_recognized_as_report():
    Path("page.html").write_bytes(render_page([Section("Mine", ["A draw of `x`."])], "My table"))
    assert read_page_text(Path("page.html")) == "Mine A draw of `x`."
    assert "leaderboard" not in Path("page.html").read_text()
    assert REPORT_KIND.matches(Path("page.html"))


def test_wide_interval_does_not_compress_other_bars():
    bars = IntervalBars(0, [1, 2, 3, None], [(-100, 2), (1.5, 2.5), (2, 4), None])
    assert compute_bar_positions(bars) == [(0, 40, 60), (50, 60, 70), (60, 80, 100), None]


@pytest.mark.slow
def test_sweep_figure_limits_curves_and_keeps_leaders_and_featured_methods():
    names = [*(f"m{index:02}" for index in range(12)), "deeptreat"]
    records = [
        make_record(name, 1, 0.5 if (name, n) == ("m11", 2) else 1 + index, f"sim:n={n}", dataset_params={"n": n})
        for n in (1, 2)
        for index, name in enumerate(names)
    ]
    (sweep,) = find_sweeps(build_boards(records))
    texts = {text.text for text in ElementTree.fromstring(draw_sweep_figure(sweep)).iterfind(".//{*}text")}
    assert texts & set(names) == {*names[:5], "m11", "deeptreat"}
    assert "7 of the 13 methods" in texts


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.slow
def test_long_labels_neither_overlap_nor_break_layout(monkeypatch):
    rng, boxes = np.random.default_rng(0), []
    names = [f"method_{'w' * rng.integers(60)}:k={index}" for index in range(28)]
    (board,) = build_boards(
        r for name in names for r in make_series(name, 1e4 + rng.random(3), seconds=rng.lognormal(0, 2))
    )

    def measure_and_render(figure, file_format):
        boxes.extend(text.get_window_extent() for text in figure.axes[0].texts if text.get_text())
        return render_figure(figure, file_format)

    monkeypatch.setattr(scatter, "render_figure", measure_and_render)
    svg = ElementTree.fromstring(draw_time_figure(board))
    assert {title.text for title in svg.iterfind(".//{*}title")} == set(names)
    assert len(boxes) >= 5
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert draw_score_figure(board).count("…".encode()) == sum(len(name) > 34 for name in names)


@pytest.mark.slow
def test_markdown_front_page_is_short_and_links_resolve(markdown_files):
    front_page = markdown_files["README.md"].decode()
    assert len(front_page.splitlines()) < 110
    assert (
        front_page.index("prospective families have no results")
        < front_page.index("| 1 | ensemble (ours) |")
        < front_page.index("[ihdp]")
    )
    assert b"nsabp:kappa=2" in markdown_files["boards/nsabp.md"]
    link_targets = {
        (ROOT / "leaderboard" / name).parent.joinpath(target).resolve()
        for name, content in markdown_files.items()
        if name.endswith(".md")
        for target in re.findall(r"(?<!\\)\]\((.*?)\)", content.decode())
    }
    written_paths = {ROOT.resolve() / "leaderboard" / name for name in markdown_files}
    assert written_paths <= link_targets
    assert all(path.exists() for path in link_targets - written_paths)


@pytest.mark.slow
def test_publish_removes_only_its_own_stale_pages_and_figures():
    def publish_records(store, records):
        with Store(Path(store), write=True) as writer:
            writer.add_records(records)
        run_in_process(f"publish board --store {store}")
        return {path.relative_to("board").as_posix() for path in Path("board").glob("[bf]*/*")}

    records = make_series("a", [1, 2], "kept")
    assert "figures/gone.svg" in publish_records("both.db", [*records, *(replace(r, dataset="gone") for r in records)])
    Path("board/results/gone/a.jsonl").unlink()
    Path("board/boards/notes.md").write_text("![Mine](../figures/mine.svg)")
    Path("board/figures/mine.svg").write_text("<svg/>")
    assert publish_records("one.db", records) == {
        "boards/kept.md",
        "figures/kept.svg",
        "boards/notes.md",
        "figures/mine.svg",
    }


def test_manual_is_linked_only_if_it_is_built_with_the_site(monkeypatch):
    boards = build_boards(make_series("a", [1, 2]))
    assert b"manual/index.html" not in build_site(boards, {}, {})["methods/a.html"]
    monkeypatch.setenv("CTBENCH_WITH_MANUAL", "manual")
    assert b'<a href="../manual/index.html">Manual</a>' in build_site(boards, {}, {})["methods/a.html"]


@pytest.mark.slow
def test_front_page_links_to_all_five_boards_and_says_what_is_not_shown(site_directory):
    page = site_directory / "index.html"
    goals = set(re.findall(r'href="overall/([a-z]+)', page.read_text()))
    assert goals == {"effects", "policies", "survival", "doses", "instruments"}
    text = read_page_text(page)
    assert "Shown ensemble (ours) has the best win rate for effects, on 6 test families." in text
    assert "Not shown That any one method is best for policies, survival, doses or instruments." in text
    assert "Incomplete" not in text  # these records are not the published ones


@pytest.mark.slow
def test_link_to_all_ranked_methods_leads_to_that_many_ranks(site_directory):
    links = re.findall(r'href="([^"]+)">All (\d+) ranked', (site_directory / "index.html").read_text())
    assert len(links) == 2
    for path, count in links:
        first_table = (site_directory / path).read_text().partition("</table>")[0]
        assert len(re.findall(r'<td class="text">\d+</td>', first_table)) == int(count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("goal", "family", "phrase"),
    [("survival", "cui", "censored"), ("doses", "zhu", "every dose"), ("instruments", "syrgkanis", "compliers")],
)
def test_setting_pages_explain_their_score_and_mark_outside_software(site_directory, goal, family, phrase):
    for path in (f"overall/{goal}.html", f"datasets/{family}.html"):
        text = read_page_text(site_directory / path)
        assert re.match(rf"[^|]*{phrase}[^|]*scored by", text[:450])
        assert "outside (external)" in text
        assert "outside with r-forest 2.6.1" in text
        assert "Tuned against default" in text
        assert "PEHE" not in text
    rows = list(csv.DictReader((site_directory / "overall.csv").read_text().splitlines()))
    assert [(row["method"], row["external"][:14]) for row in rows if row["dataset"] == f"overall:{goal}"] == [
        ("tuned", ""), ("outside", "r-forest 2.6.1"),
    ]  # fmt: skip


@pytest.mark.slow
def test_every_task_has_commands_and_rows_in_results_csv(site_directory):
    boards = {row["board"] for row in csv.DictReader((site_directory / "results.csv").read_text().splitlines())}
    for page in site_directory.glob("tasks/*"):
        assert re.search("<h1>(.*)</h1>", page.read_text())[1] in boards
        assert "Reproduce" in read_page_text(page)


@pytest.mark.slow
def test_links_from_a_slice_keep_it_or_say_that_they_do_not(site_directory):
    page = (site_directory / "overall/effects-medium_rows.html").read_text()
    links = re.findall(r'href="\.\./overall/([^"]+)">([^<]+)', page)
    assert {"medium_rows" in path for path, _ in links} == {True, False}
    assert all("501 to 2,999" in text if "medium_rows" in path else "every draw" in text for path, text in links)


@pytest.mark.slow
def test_pehe_definition_says_that_boards_and_key_hold_its_root(site_directory):
    assert "the key pehe hold its square root" in read_page_text(site_directory / "datasets/ihdp.html")


@pytest.mark.slow
def test_scatter_label_is_nearest_to_its_own_marker_or_has_a_line(monkeypatch):
    monkeypatch.setattr(scatter, "render_figure", lambda figure, file_format: b"")  # it would change the resolution
    rng = np.random.default_rng(1)
    points = [scatter.ScatterPoint(f"m{i}", rng.lognormal(), rng.normal(), i % 4 == 0, False) for i in range(40)]
    with use_figure_style():
        figure, axes = scatter.draw_scatter(points, "x")
        scatter.render_scatter(figure, points, "png")
    centers = axes.transData.transform([(point.x, point.y) for point in points])
    anchors_with_lines = {text.xy for text in axes.texts if text.arrow_patch}
    labels = [text for text in axes.texts if text.get_text() and text.xy not in anchors_with_lines]
    assert len(labels) >= 5
    for label in labels:
        distances = np.linalg.norm(np.clip(centers, *label.get_window_extent().get_points()) - centers, axis=1)
        own_distance = distances[int(label.get_text()[1:])]
        assert np.sort(distances)[1] > own_distance + 3


@pytest.mark.slow
def test_sweep_error_bars_do_not_overlap_and_its_table_has_their_intervals(monkeypatch):
    records = [
        record
        for kappa in (1, 2)
        for name in "abcde"
        for record in make_series(name, [1, 2, 3], f"sim:kappa={kappa}", dataset_params={"kappa": kappa})
    ]
    (sweep,) = find_sweeps(build_boards(records))
    monkeypatch.setattr(figures, "render_figure", lambda figure, file_format: figure)
    bars = [segment for lines in draw_sweep_figure(sweep).axes[0].collections for segment in lines.get_segments()]
    assert len({bar[0, 0] for bar in bars}) == len(bars) == 10
    assert build_sweep_table(sweep).rows[0][1] == f"2.00 ({bars[0][0, 1]:.2f} to {bars[0][1, 1]:.2f})"
