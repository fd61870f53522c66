"""The analyst's report in Chromium, on paper, on a phone and in dark mode, with six arms and names in four scripts."""

import io
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctbench

pytestmark = pytest.mark.slow

ARMS = [
    "Usual care at the regional outpatient clinic",
    "Комбинированная терапия с пролонгированным высвобождением",
    "高用量の新規経口抗凝固薬と生活習慣改善指導の併用療法（十二週間）",
    "高用量の新規経口抗凝固薬と生活習慣改善指導の併用療法（二十四週間）",
    "العلاج المركب بجرعة عالية مع المتابعة المنزلية الأسبوعية",
    "العلاج الطبيعي المكثف في المستشفى الجامعي",
]
GROUP, AGE = "登録時に患者が居住していた地域の医療圏区分", "Возраст пациента на момент включения в исследование"
REGIONS = ["北海道", "東北", "関東", "المنطقة الشرقية", "Сибирь", "south"]
OUTCOME = "ضغط الدم الانقباضي بعد ستة أشهر من العلاج"
TABLE_OPTIONS = {"treatment": "arm", "outcome": OUTCOME, "control": ARMS[0], "covariates": "all", "progress": False}
PHONE_WIDTH, DESKTOP_WIDTH = 390, 1280
A4_TEXT_WIDTH = 680  # pixels between the margins of 15 mm
LIST_CLIPPED = """selector => [...document.querySelectorAll(selector)].filter(element => {
    const box = element.getBoundingClientRect();
    const frame = (element.closest("svg") ?? document.body).getBoundingClientRect();
    return box.width && (box.left < frame.left - 1 || box.right > frame.right + 1);
}).map(element => element.textContent)"""


def generate_multilingual_table(n=720):
    rng = np.random.default_rng(0)
    t, age = np.arange(n) % 6, rng.integers(30, 90, n)
    y = 15_000 + 40 * age + 300 * t + 2500 * (t == 1) * np.sign(age - 60) + rng.normal(0, 500, n)
    return pd.DataFrame({"arm": np.take(ARMS, t), AGE: age, GROUP: np.take(REGIONS, np.arange(n) // 6 % 6), OUTCOME: y})


def analyze_multilingual_table():
    return ctbench.analyze(generate_multilingual_table(), methods="ridge", budget=0.5, by=GROUP, **TABLE_OPTIONS)


@pytest.fixture(scope="module")
def analysis():
    return analyze_multilingual_table()


@pytest.fixture(scope="module")
def report_url(analysis, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    analysis.write_report(path)  # a warning about a font would fail here
    return path.as_uri()


@pytest.fixture
def report_page(browser_page, report_url):
    if browser_page.url != report_url:
        browser_page.goto(report_url)
    return browser_page


def set_medium(page, width, media="screen", color_scheme="light"):
    page.set_viewport_size({"width": width, "height": 844})
    page.emulate_media(media=media, color_scheme=color_scheme)


def measure_luminance(page, selector, css_property):
    color = page.locator(selector).first.evaluate("(node, name) => getComputedStyle(node)[name]", css_property)
    channels = np.array(re.findall(r"[\d.]+", color)[:3], float) / 255
    return float(((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722])


@pytest.mark.parametrize(("width", "media"), [(PHONE_WIDTH, "screen"), (A4_TEXT_WIDTH, "print")])
def test_no_cell_command_or_figure_label_leaves_the_page(report_page, width, media):
    set_medium(report_page, width, media)
    assert report_page.evaluate("document.documentElement.scrollWidth") <= width
    assert report_page.evaluate(LIST_CLIPPED, "th, td, pre, svg text") == []
    assert report_page.locator('td[data-title="Effect"]:visible').count() >= 5 + 30


def test_pdf_is_a4_and_is_printed_dark_on_light_even_in_dark_mode(report_page):
    set_medium(report_page, A4_TEXT_WIDTH, "print", "dark")
    assert measure_luminance(report_page, "body", "color") < 0.05
    sizes = set(re.findall(rb"/MediaBox \[0 0 (\d+)\S* (\d+)", report_page.pdf(format="A4", page_ranges="1-2")))
    assert [(int(width), int(height)) for width, height in sizes] == [pytest.approx((595, 842), abs=1)]


def test_dark_mode_has_wcag_contrast_in_text_tables_and_figures(report_page):
    set_medium(report_page, PHONE_WIDTH, color_scheme="dark")
    background = measure_luminance(report_page, "tr.bold", "backgroundColor")
    assert measure_luminance(report_page, "body", "backgroundColor") < background < 0.05
    for selector, css_property in (("td", "color"), ("figcaption", "color"), ("svg text", "fill")):
        assert (measure_luminance(report_page, selector, css_property) + 0.05) / (background + 0.05) >= 4.5


def test_figures_keep_their_width_whole_names_and_all_30_effects(report_page):
    set_medium(report_page, PHONE_WIDTH)
    effects = report_page.get_by_role("img", name="Effects against")
    text = re.sub(r"[\s\u2067\u2069]", "", effects.text_content())
    assert [arm for arm in ARMS[1:] if arm.replace(" ", "") not in text] == []
    assert effects.locator("clipPath rect").evaluate("rect => rect.width.baseVal.value") > 300
    groups = report_page.get_by_role("img", name="Effects within the groups")
    assert groups.locator("g[clip-path] > use").count() == 30


def test_arabic_names_do_not_reorder_their_counts(report_page):
    set_medium(report_page, 4000)
    positions = report_page.get_by_text("Arms: ").evaluate("""paragraph => {
        paragraph.style.whiteSpace = "nowrap";
        const starts = [...paragraph.childNodes].map(node => {
            const range = document.createRange();
            range.selectNodeContents(node);
            return range.getClientRects()[0].left;
        });
        paragraph.style.whiteSpace = "";
        return starts;
    }""")
    assert len(positions) == 5  # text, name, count, name, count
    assert all(left < right for left, right in pairwise(positions))
    assert all(f"{arm} (120)" in report_page.get_by_text("Arms: ").text_content() for arm in ARMS)


def test_downloaded_csv_has_a_number_in_each_cell(report_page, analysis):
    set_medium(report_page, DESKTOP_WIDTH)
    with report_page.expect_download() as download_event:
        report_page.get_by_role("button", name="Download What works").click()
    frame = pd.read_csv(io.StringIO(Path(download_event.value.path()).read_text(encoding="utf-8-sig")))
    expected = analysis.to_frame()[["estimate", "low", "high"]].to_numpy()
    assert frame[["Effect", "Effect, low", "Effect, high"]].to_numpy()[1:] == pytest.approx(expected, abs=0.5)
    assert frame["Mean"].to_numpy() == pytest.approx(analysis.to_frame("means").estimate.to_numpy(), abs=0.5)


def test_notebook_display_shows_the_report_and_leaves_the_host_page_alone(browser_page):
    table = generate_multilingual_table().iloc[:180].query("arm in @ARMS[:2]")
    analysis = ctbench.analyze(table, methods="constant", **TABLE_OPTIONS)
    notebook = browser_page
    notebook.goto("about:blank")
    notebook.set_content(f"<h1>Notebook</h1>{analysis._repr_html_()}")
    assert notebook.evaluate("document.styleSheets.length") == 0
    frame = notebook.frame_locator("iframe")
    frame.get_by_role("link", name="Methods").click()
    assert frame.get_by_role("heading", name="What works").count() == 1
