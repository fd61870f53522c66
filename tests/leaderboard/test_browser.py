"""The site in Chromium, opened from its files."""

import csv
from pathlib import Path

import pytest

from ctbench.api.results import select_records
from ctbench.cli.cards import build_installed_cards
from ctbench.leaderboard.pairs import compare_methods
from ctbench.leaderboard.presentation.overview import build_all_tables
from ctbench.leaderboard.presentation.pair_tables import build_pair_tables
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.site.documents import render_boards_page
from ctbench.registry import METHOD
from ctbench.reporting.documents import Section, embed_page, render_page
from support import make_record

pytestmark = pytest.mark.slow

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 844}
REPRESENTATIVE_PAGES = [
    "index.html", "choose.html", "families.html", "methods.html", "compare.html", "protocol.html", "install.html",
    "overall/effects.html", "overall/survival.html", "datasets/nsabp.html", "datasets/curth.html", "datasets/zhu.html",
    "tasks/curth-design-i.html", "methods/deeptreat.html",
]  # fmt: skip
# A cell can be read if, at some scroll position, all of it lies between the pinned row header and the viewport's edge.
OBSCURED_CELLS_SCRIPT = """() => [...document.querySelectorAll(".scroll")].flatMap(viewport =>
    [...viewport.querySelectorAll("tr")].flatMap(row => {
        const header = row.querySelector(".row-header");
        const pinnedWidth = getComputedStyle(header).position === "sticky" ? header.offsetWidth : 0;
        const getRoom = cell => viewport.clientWidth - (cell.cellIndex > header.cellIndex ? pinnedWidth : 0);
        return [...row.cells].filter(cell => Math.max(cell.offsetWidth, cell.scrollWidth) > getRoom(cell) + 1);
    })).map(cell => cell.textContent)"""


@pytest.fixture
def open_page(browser_page, site_directory):
    """A function that opens a page. Any network request, dialog or script error fails the test."""
    violations = []
    listeners = {
        "request": lambda request: request.url.startswith(("file:", "blob:")) or violations.append(request.url),
        "dialog": lambda dialog: (violations.append(dialog.message), dialog.dismiss()),
        "pageerror": lambda error: violations.append(str(error)),
    }

    def navigate_to(path, viewport=DESKTOP, color_scheme="light"):
        browser_page.set_viewport_size(viewport)
        browser_page.emulate_media(color_scheme=color_scheme)
        path, separator, query = str(path).partition("?")
        browser_page.goto((site_directory / path).as_uri() + separator + query)
        return browser_page

    for event, listener in listeners.items():
        browser_page.on(event, listener)
    yield navigate_to
    for event, listener in listeners.items():
        browser_page.remove_listener(event, listener)
    assert violations == []


def read_visible_rows(table):
    """Return the cell texts of the visible rows, without the interval bars."""
    script = "rows => rows.map(row => [...row.querySelectorAll(':scope > :not(.bar)')].map(cell => cell.textContent))"
    return table.locator("tbody tr:visible").evaluate_all(script)


def select_methods(page, first, second):
    page.get_by_label("First method").select_option(label=first)
    page.get_by_label("Second method").select_option(label=second)


def compute_versus_rows(records, first, second, datasets=(), subset=None):
    """Return the rows of `leaderboard --versus`, by the name of their board."""
    comparison = compare_methods(build_boards(select_records(records, [], datasets, None)), first, second, subset)
    return {row[0]: row for table in build_pair_tables(comparison) for row in table.rows}


def test_front_page_fits_two_screens_and_starts_with_test_families(open_page):
    page = open_page("index.html")
    assert page.evaluate("document.documentElement.scrollHeight") <= 2 * DESKTOP["height"]
    first_row = read_visible_rows(page.locator("table").first)[0]
    assert first_row[:2] == ["1", "ensemble (ours)"]
    assert first_row[2:5] == ["100.0%", "1", ">99%"]
    assert {"Draw", "Ours", "Win rate"} <= set(page.locator(".glossary dt").all_text_contents())
    assert page.get_by_role("img", name="Win rate against compute for effects, test families only").is_visible()
    page.get_by_role("link", name="Who wins where").click()
    page.get_by_role("link", name="few rows (at most 500)").click()
    assert "draws with few rows" in page.locator("h1").text_content()


@pytest.mark.parametrize(
    ("path", "board", "options"),
    [
        ("datasets/ihdp.html", "ihdp", {}),
        ("tasks/curth-design-ii.html", "curth:design=ii", {"datasets": ["curth:design=ii"]}),
        ("overall/effects-test.html", "effects, test families only", {}),
    ],
)
def test_comparison_matches_versus_command_in_either_order(open_page, site_records, path, board, options):
    page = open_page(path)
    for pair in (("deeptreat", "bart"), ("bart", "deeptreat")):
        select_methods(page, *pair)
        *statistics, better = compute_versus_rows(site_records, *pair, **options)[board][-4:]
        assert page.locator(".comparison dd").all_text_contents() == statistics
        verdict = "Neither is shown" if better == "not shown" else f"{better} is better"
        assert page.locator(".verdict").text_content().startswith(verdict)
    select_methods(page, "bart", "bart")
    assert page.locator(".comparison dd").count() == 0


def test_method_page_links_to_comparison_on_every_board(open_page, site_records):
    page = open_page("methods/deeptreat.html")
    page.get_by_role("link", name="Compare it with another method").click()
    page.get_by_label("Second method").select_option(label="bart")
    page.reload()
    visible_rows = {row[0]: row[1:5] for row in read_visible_rows(page.locator(".comparison"))}
    assert visible_rows == {
        name: [row[-1], *row[-4:-1]] for name, row in compute_versus_rows(site_records, "deeptreat", "bart").items()
    }
    assert page.locator(".verdict").text_content() == (
        "deeptreat is shown to be better on 1 of their 7 datasets, and bart on 6."
    )
    select_methods(page, "ponet", "bart")
    assert "no draw in common" in page.locator(".verdict").text_content()


def test_too_few_families_verdict_differs_from_no_difference(open_page):
    assert open_page("overall/effects-few_rows.html").locator(".verdict").text_content() == "Too few families to judge."


def test_table_sorts_numerically_with_empty_cells_last(open_page):
    table = open_page("datasets/ihdp.html").locator("table").first
    names = [row[1] for row in read_visible_rows(table)]
    for expected in (names, [*names[-2::-1], "broken"]):  # 6 to 15 would sort differently as text
        table.get_by_role("button", name="Mean").click()
        assert [row[1] for row in read_visible_rows(table)] == expected


def test_sorting_sweep_table_keeps_paper_scores_with_their_method(open_page):
    page = open_page("tasks/nsabp-kappa-2.html")
    page.get_by_role("link", name="Chart of nsabp by kappa").click()
    sweep = page.locator(":target")
    sweep.get_by_role("img", name="accuracy against kappa").wait_for()
    sweep.get_by_role("button", name="0.25").click()
    assert [(row[0], row[1].partition(") ")[2]) for row in read_visible_rows(sweep)] == [
        ("logging", "(paper: 27.8%)"), ("deeptreat", "(paper: 79.0%)"), ("ponet", "(paper: 72.9%)"),
    ]  # fmt: skip
    assert "private table" in sweep.text_content()


def test_download_contains_only_filtered_rows(open_page, unsafe_name):
    page = open_page("datasets/ihdp.html")
    container = page.locator(".table").first
    container.get_by_role("searchbox").fill("BART, onerror,")
    visible_rows = read_visible_rows(container)
    assert [row[1] for row in visible_rows] == [unsafe_name, "bart"]
    assert container.locator("output").text_content() == "2 of 11"

    with page.expect_download() as download_event:
        container.get_by_role("button", name="Download").click()
    assert download_event.value.suggested_filename == "ihdp-root-pehe-lower-is-better.csv"
    unsafe_row, bart = csv.DictReader(Path(download_event.value.path()).read_text(encoding="utf-8-sig").splitlines())
    assert (unsafe_row["Method"], unsafe_row["Paper"]) == (f"'{unsafe_name}", "")
    assert (list(bart.values()), bart["Paper"]) == (visible_rows[1], "3.50")

    container.get_by_role("searchbox").fill("")
    assert len(read_visible_rows(container)) == 11


def test_pages_fit_phone_width_with_legible_labels(open_page):
    min_font_size_script = """() => Math.min(...[...document.querySelectorAll("svg text")].map(
        text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a))"""
    for path in REPRESENTATIVE_PAGES:
        page = open_page(path, PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
        assert page.evaluate(min_font_size_script) >= 9.5, path
        assert page.evaluate(OBSCURED_CELLS_SCRIPT) == [], path


def test_row_headers_stay_visible_while_scrolling_in_dark_mode(open_page):
    page = open_page("datasets/ihdp.html", PHONE, color_scheme="dark")
    viewport = page.locator(".scroll").first
    assert viewport.evaluate("box => { box.scrollLeft = 9999; return box.scrollLeft }") > 150
    row_header = viewport.get_by_role("rowheader", name="deeptreat")
    box = row_header.bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] < PHONE["width"] / 2
    assert row_header.evaluate("cell => getComputedStyle(cell).backgroundColor") == "rgb(15, 19, 25)"


def test_plugin_text_is_escaped(open_page, unsafe_name):
    page = open_page("datasets/ihdp.html")
    select_methods(page, unsafe_name, "bart")
    assert page.locator(".verdict").text_content() == f"{unsafe_name} is better here."
    page.locator("table").first.get_by_role("link", name="onerror").click()
    assert (page.locator("h1").text_content(), page.locator("img").count()) == (unsafe_name, 0)


def test_standalone_page_has_comparison_and_no_menu(open_page, site_records):
    Path("standalone.html").write_bytes(
        render_boards_page(build_boards(select_records(site_records, [], ["nsabp:kappa=1"], None)))
    )
    page = open_page(Path("standalone.html").resolve())
    assert page.locator(".verdict").text_content() == "ponet is better here."
    assert page.locator(".menu").count() == 0


def test_prose_and_real_data_tables_fit_beside_the_pinned_name_on_a_phone(open_page):
    records = []
    for index, method in enumerate(["a_method_with_a_long_name:parameter=value:other=12345", "b"]):
        rows = dict.fromkeys(["value_dr", "gain", "gain_over_practice", "qini"], [12345.0 * index, -23456.0, 7.0] * 4)
        records.append(make_record(method, 1, index, ranked_by="value_dr", rows=rows))
    tables = [build_installed_cards(["ridge"], METHOD)["ridge"].parameters, *build_all_tables(build_boards(records))]
    Path("tables.html").write_bytes(render_page([Section("", tables=tables)]))
    page = open_page(Path("tables.html").resolve(), PHONE)
    assert page.locator("table").count() == 3
    assert page.evaluate(OBSCURED_CELLS_SCRIPT) == []


@pytest.mark.parametrize("path", ["datasets/ihdp.html", "compare.html"])
def test_comparison_filter_and_sort_survive_back_and_sharing(open_page, path):
    def read_state():
        controls = page.locator("select, input").evaluate_all("controls => controls.map(control => control.value)")
        return controls, page.locator(".verdict").text_content(), read_visible_rows(page.locator("main"))

    page = open_page(path)
    initial_state = read_state()
    select_methods(page, "bart", "deeptreat")
    page.locator("thead button").nth(2).click()
    if path != "compare.html":
        page.get_by_role("searchbox").first.fill("knn")
    state, url = read_state(), page.url
    assert state != initial_state

    page.get_by_role("link", name="Protocol", exact=True).click()
    page.go_back()
    assert read_state() == state
    page.goto(url.replace(path, "protocol.html"))
    page.goto(url)
    assert read_state() == state


def test_released_comparison_links_still_select_their_pair(open_page):
    page = open_page("compare.html?#first=bart&second=zeta")
    assert page.locator(".verdict").text_content().startswith("bart is shown to be better on 1 of")


@pytest.mark.parametrize(("query", "expected"), [("Deep-Treat", ["deeptreat"]), ("KNN a", ["knn_a"]), ("oak", [])])
def test_filter_ignores_case_spaces_and_hyphens(open_page, query, expected):
    container = open_page("datasets/ihdp.html").locator(".table").first
    container.get_by_role("searchbox").fill(query)
    assert [row[1] for row in read_visible_rows(container)] == expected


def test_filter_works_in_a_notebook_frame_that_has_no_address(open_page, site_directory):
    Path("notebook.html").write_text(embed_page((site_directory / "datasets/ihdp.html").read_bytes(), "Report"))
    container = open_page(Path("notebook.html").resolve()).frame_locator("iframe").locator(".table").first
    container.get_by_role("searchbox").fill("bart")
    assert container.locator("output").text_content() == "1 of 11"


def test_first_tab_stop_skips_the_menu(open_page):
    page = open_page("methods.html")
    page.keyboard.press("Tab")
    assert page.locator(":focus").bounding_box()["y"] >= 0
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.tagName") == "MAIN"


def test_unanimous_draws_without_a_verdict_are_explained(open_page):
    page = open_page("overall/policies.html")
    select_methods(page, "ponet", "logging")
    assert page.locator(".verdict").text_content() == "Too few families to judge."
    assert (
        "ponet won 18 of their 18 draws, but draws of one family"
        in page.locator(".comparison div p").first.text_content()
    )


@pytest.mark.parametrize("path", ["choose.html", "install.html", "datasets/curth.html"])
def test_command_does_not_break_inside_an_option_on_a_phone(open_page, path):
    line_counts = open_page(path, PHONE).evaluate("""() => [...document.querySelectorAll("pre")].flatMap(block => {
        block.closest("details")?.setAttribute("open", "");
        const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT), counts = [];
        while (walker.nextNode()) {
            for (const match of walker.currentNode.data.matchAll(/--[a-z-]+/g)) {
                const range = new Range();
                range.setStart(walker.currentNode, match.index);
                range.setEnd(walker.currentNode, match.index + match[0].length);
                counts.push(range.getClientRects().length);
            }
        }
        return counts;
    })""")
    assert set(line_counts) == {1}


def test_chooser_follows_time_limits_and_size_and_survives_back(open_page):
    def read_answer():
        return page.locator(".verdict").text_content(), page.locator(".warning").is_visible()

    page = open_page("choose.html", PHONE)
    assert read_answer() == ("Start with ensemble (ours).", False)
    assert "-m ensemble -o" in page.locator("pre").first.text_content()
    page.get_by_label("Arms").fill("3")  # beyond the limit of ensemble, and unlike any draw
    assert read_answer() == ("Start with zeta.", True)
    page.get_by_label("Arms").fill("2")
    page.get_by_label("CPU time to spend").select_option("10 seconds")
    page.get_by_label("Rows").fill("5000000")
    assert read_answer() == ("Start with zeta.", True)
    assert "differ from it in rows," in page.locator(".warning").text_content()

    page.locator(".chooser").get_by_role("link", name="zeta").click()
    page.go_back()
    assert (page.get_by_label("Rows").input_value(), *read_answer()) == ("5000000", "Start with zeta.", True)
    page.get_by_label("CPU time to spend").select_option("1 second")
    assert read_answer()[0].startswith("No method that applies")
    page.get_by_label("Rows").fill("-4")
    assert read_answer() == ("Rows must be a whole number of at least 1.", False)


def test_chooser_link_selects_a_setting_and_offers_defaults_when_tuning_is_too_slow(open_page):
    page = open_page("choose.html?goal=Continuous+doses&time=10+seconds&outcome=unknown")
    assert page.get_by_label("Arms").is_disabled()
    rows = read_visible_rows(page.locator(".chooser"))
    assert sorted((row[0], row[3]) for row in rows) == [("outside (external)", "0.000"), ("tuned (defaults)", "2.0")]
    assert page.locator("pre").last.text_content().endswith("--trials 0")
    assert "--dose -m" in page.locator("pre").first.text_content()
