"""The interface around an analysis: labels, several outcomes, data frames, figures, and the commands that it prints."""

import html
import json
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import run_in_process
from matplotlib.figure import Figure

import ctbench
from ctbench import UsageError
from ctbench.analysis.multiplicity import adjust_p_values
from ctbench.analysis.report.arms import FIGURE_CAPTIONS, TABLE_PATHS
from ctbench.api.user_table import list_outcomes
from ctbench.cli import _extend_command
from ctbench.reporting.numeric_cells import split_numeric_cells
from ctbench.reporting.tables import Table
from ctbench.reporting.text import measure_width, wrap_text

CENSORED_OUTPUTS = {"survival", "cumulative_incidence"}  # test_survival_curves.py has these

pytestmark = pytest.mark.slow

LABELS = {"sbp": "Systolic pressure (mmHg)", "yrs": "Age (years)", "rx": "Therapy", "sx": "Sex", "adv": "Advice"}
PLUGIN_SOURCE = """
import ctbench
from sklearn.linear_model import LinearRegression

Mine = ctbench.from_sklearn(LinearRegression(), name="mine")
"""


def generate_trial(n=300):
    """The drug changes `sbp` by +10 above 60 years and by −10 below, raises `cost`, and leaves `noise` alone."""
    rng = np.random.default_rng(0)
    t, age = rng.integers(0, 2, n), rng.integers(30, 90, n)
    return pd.DataFrame({
        "rx": np.where(t, "drug", "none"),
        "yrs": age,
        "sx": rng.choice(["F", "M"], n),
        "adv": np.where(age > 50, "drug", "none"),
        "sbp": (140 + 10 * t * np.where(age > 60, 1, -1) + rng.normal(0, 2, n)).round(1),
        "cost": (rng.random(n) < 0.4 + 0.4 * t) * rng.lognormal(5, 1.2, n).round(2),
        "noise": rng.normal(size=n).round(2),
    })  # fmt: skip


def analyze_trial(data, **options):
    defaults = {"treatment": "rx", "outcome": "sbp", "covariates": "yrs,sx", "methods": "constant"}
    return ctbench.analyze(data, progress=False, **defaults | options)


def read_page_text(path):
    page = re.sub(r"(?s)<pre>.*?</pre>", lambda block: re.sub("</?span>", "", block[0]), Path(path).read_text())
    return html.unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", page))


def find_commands(text):
    return re.findall(r"(?m)^ *ctbench ((?:fit|predict|analyze) .*?) *$", text)


@pytest.fixture(scope="module")
def trial():
    table = generate_trial().sample(frac=1, random_state=0).rename(index="patient {}".format)
    table.loc["patient 7", "rx"] = None
    return table


@pytest.fixture(scope="module")
def analysis(trial):
    return analyze_trial(trial, methods="policy_tree:depth=1", by="sx", rule="adv", budget=0.6, label=LABELS)


@pytest.fixture(scope="module")
def joint_analysis(trial):
    return analyze_trial(trial, outcome=["cost", "noise", "sbp"], covariates=None, exclude="adv", methods="ridge")


def test_labels_replace_column_names_everywhere_in_the_findings(analysis):
    analysis.write_report("r.html")
    page = read_page_text("r.html")
    findings = page[: page.rindex("Next steps")]
    assert [label for label in LABELS.values() if label not in findings] == []
    assert re.findall(rf".{{30}}\b(?:{'|'.join(LABELS)})\b", findings) == []
    assert (analysis.to_dict()["outcome"], analysis.to_dict()["covariates"]) == ("sbp", ["yrs", "sx"])


def test_arm_called_none_is_not_read_as_a_word(joint_analysis):
    assert re.findall(r"(?<!= )\bnone\b", " ".join(str(joint_analysis).split())) == []


def test_survival_report_names_the_event_and_explains_its_group_table(trial):
    rng = np.random.default_rng(0)
    table = trial.assign(days=rng.exponential(300, len(trial)), state=rng.choice(["dead", "alive"], len(trial)))
    options = {"outcome": "days", "event": "state=dead", "horizon": 200, "by": "sx", "label": "state=Vital status"}
    text = " ".join(str(analyze_trial(table, **options)).split())
    assert (
        "the change in the mean time without the event “Vital status (dead)” (days, up to 200) against rx = none. "
        "Higher is better."
    ) in text.partition("In the groups that you asked about")[2].partition("By predicted benefit")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "sbp"}, "takes COL=TEXT"),
        ({"label": {"spb": "x"}}, "Did you mean 'sbp'"),
        ({"label": "sbp= "}, "needs text"),
        ({"label": ["sbp=a", "SBP=b"]}, "two texts"),
        ({"label": ["sbp=a", "yrs=a"]}, "the same text"),
        ({"estimand": "atc"}, "Choices: ate, att, overlap"),
        ({"outcome": ["sbp", "cost"], "covariates": "yrs,cost"}, "Remove it from --covariates"),
        ({"outcome": ["sbp", "cost"], "by": "cost"}, "Remove it from --by"),
        ({"outcome": ["sbp", "cost"], "cost": "drug=1"}, "units of one outcome"),
        ({"outcome": ["sbp", "cost"], "event": "sx=F", "horizon": 5}, "one time column"),
        ({"outcome": ["sbp", "cost"], "covariates": None}, "covariates="),
    ],
)
def test_invalid_options_are_refused(trial, options, message):
    with pytest.raises(UsageError, match=message):
        analyze_trial(trial, **options)


def test_each_outcome_has_the_effects_of_its_own_analysis(trial, joint_analysis):
    content = joint_analysis.to_dict()
    assert content["multiplicity"] == {"method": "holm", "tests": 3, "level": 0.05}
    assert [entry["covariates"] for entry in content["outcomes"]] == [["yrs", "sx"]] * 3
    assert joint_analysis["noise"].to_dict()["effects"] == analyze_trial(trial, outcome="noise").to_dict()["effects"]
    effects = joint_analysis.to_frame().set_index("outcome")
    assert effects.adjusted_p_value.min() == pytest.approx(3 * effects.p_value.min())
    text = " ".join(str(joint_analysis).split())
    assert "an effect on noise is not shown" in text
    assert "outcome='sbp', exclude=['adv', 'cost', 'noise']" in text  # in the call of fit
    assert (
        "Left out: adv (excluded), noise (another outcome), sbp (another outcome)." in content["outcomes"][0]["notes"]
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_holm_adjustment_equals_closed_testing_with_bonferroni(p_values):
    indices = range(len(p_values))
    subsets = [subset for size in indices for subset in combinations(indices, size + 1)]
    expected = [
        max(min(1, len(subset) * min(p_values[j] for j in subset)) for subset in subsets if i in subset)
        for i in indices
    ]
    assert adjust_p_values(np.array(p_values)).tolist() == pytest.approx(expected)


def test_command_analyzes_every_outcome():
    generate_trial(60).to_csv("t.csv", index=False)
    command = "analyze --data t.csv --treatment rx --outcome sbp --outcome noise --covariates yrs -m constant --json"
    assert [entry["outcome"] for entry in json.loads(run_in_process(command).stdout)["outcomes"]] == ["sbp", "noise"]


def test_list_of_names_is_distinct_from_a_list_of_row_values():
    assert list_outcomes(["a", "b", "a"]) == ["a", "b"]
    assert len(list_outcomes([f"item {number}" for number in range(40)])) == 40
    assert [list_outcomes(values) for values in (["yes", "no"] * 30, [1.5, 2.5], "ab", None)] == [[]] * 4


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run -m ridge --outcome cost", "Only `ctbench analyze` takes several"),
        ("fit -o m.model --outcome=cost", "Only `ctbench analyze` takes several"),
        ("analyze --treatment sx", "--treatment takes one value; found 'rx' and 'sx'"),
        ("analyze --budget 0.2 --budget 0.3", "--budget takes one value"),
        ("analyze --data other.csv", "--data takes one value"),
        ("analyze --estimand att --estimand ate", "--estimand takes one value"),
        ("analyze --treatment rx", "t.csv: no such file"),
    ],
)
def test_repeated_option_is_refused_unless_its_values_agree(command, message):
    name, _, options = command.partition(" ")
    with pytest.raises(UsageError, match=message):
        run_in_process(name, "--data t.csv --treatment rx --outcome sbp", options)


@pytest.mark.parametrize("function", [ctbench.fit, ctbench.run])
def test_fit_and_run_refuse_a_list_of_outcomes(trial, function):
    with pytest.raises(UsageError, match="Expected one outcome"):
        function("ridge", data=trial, treatment="rx", outcome=["sbp", "cost"], covariates="yrs")


@pytest.mark.parametrize("old_option", [["--event", "cnsr"], ["--event=cnsr"]])
def test_corrected_command_replaces_a_single_valued_option(monkeypatch, old_option):
    monkeypatch.setattr("sys.argv", ["ctbench", "analyze", *old_option, "--exclude", "a"])
    expected = "ctbench analyze --exclude a --event cnsr=0 --exclude b"
    assert _extend_command({"event": "cnsr=0", "exclude": ["b"]}) == expected


def test_every_table_is_a_frame_of_scalars_with_the_numbers_of_the_json(analysis, joint_analysis):
    for table in sorted(TABLE_PATHS.keys() - CENSORED_OUTPUTS):
        frames = [frame for source in (analysis, joint_analysis) if len(frame := source.to_frame(table))]
        assert frames, table
        assert all(frame.map(np.ndim).eq(0).all(axis=None) and frame.select_dtypes(float).size for frame in frames)
    (effect,), (row,) = analysis.to_dict()["effects"], analysis.to_frame().itertuples()
    assert (row.arm, row.low, row.on_treated_high) == ("drug", effect["low"], effect["on_treated"]["high"])
    assert analysis.to_frame("predictive_check").empty


def test_row_table_is_under_the_users_index_and_recovers_each_effect(trial, joint_analysis):
    rows = joint_analysis["sbp"].to_frame("rows")
    assert rows.index.tolist() == trial.index.drop("patient 7").tolist()
    assert rows.arm.tolist() == trial.rx.dropna().tolist()
    assert (rows.score_drug - rows.score_none).mean() == pytest.approx(joint_analysis["sbp"].to_frame().estimate[0])
    assert (rows.propensity_drug + rows.propensity_none).to_numpy() == pytest.approx(1)
    assert ((rows.effect_drug > 0) == (trial.yrs[rows.index] > 60)).mean() > 0.9


def test_row_table_of_a_file_has_one_row_for_each_line():
    generate_trial(60).assign(copies=[1, 2] * 30).to_csv("t.csv", index=False)
    rows = analyze_trial("t.csv", frequency_weights="copies").to_frame("rows")
    assert rows.index.tolist() == list(range(2, 62))
    assert rows.arm.tolist() == generate_trial(60).rx.tolist()


def test_every_figure_is_a_matplotlib_figure(analysis, joint_analysis):
    for name in sorted(FIGURE_CAPTIONS.keys() - CENSORED_OUTPUTS):
        assert isinstance((joint_analysis["cost"] if name == "predictive_check" else analysis).plot(name), Figure)
    figure, effect = analysis.plot(), analysis.to_dict()["effects"][0]
    assert list(figure.axes[0].lines[0].get_xdata()) == [effect["low"], effect["high"]]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_unknown_names_list_the_choices(analysis, joint_analysis):
    with pytest.raises(UsageError, match=r"Did you mean 'effects'\? Choices: .*baseline.*rows"):
        analysis.to_frame("effect")
    with pytest.raises(UsageError, match=r"Choices: balance, budget, effects, fifths, groups, methods, overlap, rec"):
        analysis.plot("forest")
    with pytest.raises(UsageError, match="has no figure 'predictive_check'"):
        analysis.plot("predictive_check")
    with pytest.raises(UsageError, match=r"Select one, as in analysis\['cost'\]"):
        joint_analysis.plot()
    with pytest.raises(UsageError, match="Choices: cost, noise, sbp"):
        joint_analysis["yrs"]


def test_printed_commands_work_when_pasted_and_the_page_names_no_directory(monkeypatch):
    Path("private dir").mkdir()
    generate_trial().replace({"drug": "Anna's drug"}).to_csv("private dir/my  trial.csv", index=False)
    Path("private dir/mine.py").write_text(PLUGIN_SOURCE)
    options = "--treatment rx --outcome sbp --covariates yrs --by sx --rule adv --minimize --budget 0.6"
    options += " --estimand att --label 'yrs=Age ($x$)' --missing -99 --seed 3 -m 'private dir/mine.py'"
    text = run_in_process("analyze --data 'private dir/my  trial.csv' --report r.html", options).stdout
    fit_command, predict_command, analyze_command = find_commands(text)
    assert re.findall(r"ctbench fit", text) == ["ctbench fit"]
    run_in_process(fit_command, "--trials 0")
    run_in_process(predict_command)
    recommendations = pd.read_csv("sbp-recommendations.csv")
    is_treated = recommendations.recommended != "none"
    assert 0.4 < is_treated.mean() <= 0.6
    assert recommendations.yrs[is_treated].mean() < 50  # lower is better
    assert all(option in fit_command for option in ("--covariates yrs --covariates sx", "--seed 3", "--missing -99"))

    page = read_page_text("r.html")
    assert "private dir" not in Path("r.html").read_text()
    assert find_commands(page)[2] == analyze_command
    monkeypatch.chdir("private dir")
    repeated = json.loads(run_in_process(analyze_command, "--json").stdout)
    assert (repeated["estimand"], repeated["methods"]["command"]) == ("att", f"ctbench {analyze_command}")
    assert f"{repeated['effects'][0]['p_value']:.3f}" in text
    assert repeated["methods"]["text"] in page
    for phrase in ("(ATT)", "(AIPW)", "seed 3", f"numpy {np.__version__}"):
        assert phrase in repeated["methods"]["text"]


def test_printed_python_calls_work_for_a_data_frame(trial, analysis):
    namespace = {"ctbench": ctbench, "data": trial}
    fit_call, predict_call = re.findall(r"(?m)^  (model.*)", str(analysis))
    exec(fit_call.removesuffix(")") + ", trials=0)", namespace)
    assert len(eval(predict_call, namespace)) == len(trial)
    assert namespace["model"].columns == ["yrs", "sx"]


def test_fit_defaults_to_the_ensemble(monkeypatch, trial):
    def report_method(method, *arguments):
        raise UsageError(f"fitting {method}")

    monkeypatch.setattr("ctbench.api.models.fit_study", report_method)  # stands in for a fit that compiles for 40 s
    trial.to_csv("t.csv", index=False)
    with pytest.raises(UsageError, match="fitting ensemble"):
        run_in_process("fit --data t.csv --treatment rx --outcome sbp --covariates yrs -o m.model")
    with pytest.raises(UsageError, match="fitting ensemble"):
        ctbench.fit(data=trial, treatment="rx", outcome="sbp", covariates="yrs")
    with pytest.raises(UsageError, match="first argument of fit is the method"):
        ctbench.fit(trial[["yrs"]], trial.rx, trial.sbp)


def test_report_of_a_run_is_headed_in_words_and_points_to_analyze():
    generate_trial(100).to_csv("t.csv", index=False)
    run_in_process("run --data t.csv --treatment rx --outcome sbp --covariates yrs -m constant -j 1 --report r.html")
    page = read_page_text("r.html")
    assert "Methods compared on t.csv: the effect of rx on sbp" in page
    assert "digest=" not in page
    assert "WHAT WORKS" in run_in_process(*find_commands(page), "-m constant").stdout


def test_cells_are_split_into_plain_numbers():
    rows = [["a, b", "1,234.5 (-2.0 to 3,000)", "924 (46%)", "5% to 95%"], ["12", "withheld", "7 (<1%)", "–"]]
    assert split_numeric_cells(Table("", ["Arm", "Effect", "Rows", "Chance"], rows)) == [
        ["Arm", "Effect", "Effect, low", "Effect, high", "Rows", "Rows, in brackets, %",
         "Chance, low, %", "Chance, high, %"],
        ["a, b", "1234.5", "-2.0", "3000", "924", "46", "5", "95"],
        ["12", "", "", "", "7 (<1%)", "", "", ""],
    ]  # fmt: skip


@given(st.text("ab 漢字йا\u0301"), st.integers(2, 12))
def test_wrapping_keeps_every_character_within_the_width(text, max_width):
    lines = wrap_text(text, max_width)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert max(map(measure_width, lines)) <= max_width
