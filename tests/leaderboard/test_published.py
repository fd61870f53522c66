"""Published records. No test here fails because a published row is outdated, or because new ones are published."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from in_process import run_in_process

import ctbench
from ctbench.api.comparison import describe_library_differences
from ctbench.contracts import Settings
from ctbench.contracts.record import PROTOCOL
from ctbench.leaderboard.outcome_traits import read_outcome_kind
from ctbench.leaderboard.published import get_published_seconds, label_as_published, merge_result_files
from ctbench.leaderboard.ranking import build_boards
from ctbench.registry import DATASET, METHOD, resolve_specs
from ctbench.registry.discovery import get_revision
from ctbench.runner.compute import make_draw
from ctbench.runner.plan import make_plan
from ctbench.runner.requests import Request
from ctbench.store import Store, resolve_store_path
from ctbench.store.exchange import write_records
from support import make_record, make_series, write_plugin

CURRENT_REVISIONS = {"method": get_revision("knn", METHOD), "dataset": get_revision("ihdp", DATASET)}


def make_knn_records(scores, **fields):
    return make_series("knn", scores, "ihdp", **{"revisions": CURRENT_REVISIONS, "data": "same"} | fields)


def merge_records(old_records, new_records):
    return [record for records in merge_result_files(old_records, new_records).values() for record in records]


def test_outdated_record_has_reason():
    old_protocol = make_knn_records([1], settings=Settings(protocol=PROTOCOL - 1))
    old_method = make_knn_records([1], revisions=CURRENT_REVISIONS | {"method": 0})
    assert [
        record.outdated_reason for record in label_as_published([*make_knn_records([1]), *old_protocol, *old_method])
    ] == [
        None,
        f"protocol {PROTOCOL - 1}",
        "an earlier revision of the method",
    ]


def test_draws_of_one_revision_form_one_row_across_code_changes():
    (board,) = build_boards(
        label_as_published(
            merge_records(make_knn_records([1, 2], fingerprint="a"), make_knn_records([0, 0, 3], fingerprint="b")[2:])
        )
    )
    assert [row.mean for row in board.rows] == [2]


def test_external_plugin_row_is_replaced_when_its_code_changes():
    new_records = make_series("mine", [5], fingerprint="b")
    assert merge_records(make_series("mine", [1, 2], fingerprint="a"), new_records) == new_records


@pytest.mark.parametrize(
    "old_fields",
    [
        {"settings": Settings(protocol=PROTOCOL - 1)},
        {"settings": Settings(trials=6, tune_on="r-loss")},
        {"revisions": CURRENT_REVISIONS | {"method": 0}},
    ],
)
def test_new_row_replaces_outdated_row(old_fields):
    assert merge_records(make_knn_records([1, 2], **old_fields), make_knn_records([3])) == make_knn_records([3])


def test_only_means_of_rate_and_calibration_loss_are_published():
    (record,) = make_knn_records([1], rows={"q": [0.1, 0.2], "rate": [0.3, 0.4], "calibration_loss": [0.5, 0.6]})
    assert merge_records([], [record]) == [replace(record, rows={"q": [0.1, 0.2]})]


def test_older_protocol_does_not_replace_newer_rows():
    assert merge_records(
        make_knn_records([1, 2]), make_knn_records([3], settings=Settings(protocol=PROTOCOL - 1))
    ) == make_knn_records([1, 2])


@pytest.mark.parametrize(
    ("old_fields", "is_retained"), [({}, True), ({"data": "other"}, False), ({"rows": {"value_dr": [1.0]}}, False)]
)
def test_other_outdated_row_is_retained_only_if_comparable(old_fields, is_retained):
    old_records = make_series(
        "ridge", [1], "ihdp", **{"settings": Settings(protocol=PROTOCOL - 1), "data": "same"} | old_fields
    )
    assert merge_records(old_records, make_knn_records([3])) == make_knn_records([3]) + (
        old_records if is_retained else []
    )


def test_secondary_scores_are_published_with_fewer_digits_and_default_rows_keep_only_the_ranking_metric():
    scores = {
        "metrics": {"pehe": 1.23456789, "rate": 1.23456789},
        "rows": {"pehe": [1.0], "qini": [2.0], "size": [3.0]},
    }
    (record,) = merge_records([], make_knn_records([1], **scores, at_defaults=scores))
    assert record.metrics == record.at_defaults["metrics"] == {"pehe": 1.234568, "rate": 1.2346}
    assert (record.rows, record.at_defaults["rows"]) == (scores["rows"], {"pehe": [1.0], "size": [3.0]})


def test_outcome_kind_is_derived_at_publication_from_matching_data_or_from_published_records():
    def make_prism_record(draw, data=None):
        generated = make_draw(resolve_specs("prism", DATASET)[0], draw)
        fields = {"dataset_params": {"design": generated.design}, "data": data or generated.compute_checksum()}
        return make_record("knn", draw, 1, "prism", traits={"rows": 1}, revisions=CURRENT_REVISIONS, **fields)

    published = merge_records([], [make_prism_record(1), make_prism_record(2)])
    assert [read_outcome_kind(record.traits) for record in published] == ["continuous", "binary"]
    other_data = [make_prism_record(4, data="other")]
    assert read_outcome_kind(merge_records([], other_data)[0].traits) is None
    assert read_outcome_kind(merge_records(published, other_data)[-1].traits) == "binary"


def test_comparison_names_libraries_that_differ():
    plan = make_plan([Request(["constant"], ["ihdp"], draws=1)], timeout=60)
    local_record = plan.jobs[0].build_record(1, "ok", "cpu")
    assert describe_library_differences(local_record.provenance, [local_record]) == []
    (note,) = describe_library_differences(
        local_record.provenance,
        [replace(local_record, provenance=local_record.provenance | {"numpy": "1.0", "device": "cuda"})],
    )
    assert note.endswith(f": numpy {local_record.provenance['numpy']} (published: 1.0).")


@pytest.fixture
def small_publication(monkeypatch):
    """Two methods with three trials, on two draws of each of a family's four designs and two of another dataset."""
    Path("published.toml").write_text(
        'methods = ["constant", "ridge"]\ntrials = 3\n'
        'run = [{datasets = ["nie_wager:n=100"], draws = 8}, {datasets = ["synthetic:n=100"], draws = 2}]'
    )
    records = ctbench.run(suite="published.toml", store="published.db", jobs=1).records
    for name, file_records in merge_result_files([], records).items():
        write_records(file_records, Path("results", name))
    monkeypatch.setattr("ctbench.leaderboard.published.RESULTS_DIRECTORY", Path("results"))


@pytest.mark.usefixtures("small_publication")
@pytest.mark.slow
def test_comparison_adopts_published_settings_and_refits_nothing(caplog):
    Path("suite.toml").write_text('methods = ["all"]\ndatasets = ["nie_wager:n=100", "synthetic:n=100,200"]')
    results = ctbench.run(["ridge:alpha=3", "knn"], suite="suite.toml", compare=True, jobs=1)
    rows = results.leaderboard().set_index(["dataset", "method"])
    assert rows.draws["nie_wager:n=100"].to_dict() == dict.fromkeys(["constant", "ridge", "ridge:alpha=3", "knn"], 8)
    assert rows.trials["synthetic:n=100", "knn"] == 3
    assert "no published results to compare with: synthetic:n=200." in caplog.text
    with Store(resolve_store_path(None)) as store:
        assert {record.method for record in store.read_all_records()} == {"ridge:alpha=3", "knn"}

    frame = ctbench.run(write_plugin("mine"), "nie_wager:design=C:n=100", compare=True, jobs=1).to_frame()
    scores = frame.pivot(index="draw", columns="method", values="pehe")
    assert scores.mine.to_dict() == pytest.approx({1: scores.constant[1], 2: scores.constant[2]})

    for options, message in [
        ({"datasets": "ihdp:test=0.5"}, "no published results"),
        ({"draws": 3}, "draws 1 to 2"),
        ({"trials": 5}, "--trials 3"),
    ]:
        with pytest.raises(ctbench.UsageError, match=message):
            ctbench.run(**{"methods": "ridge", "datasets": "synthetic:n=100", "compare": True} | options)


@pytest.mark.slow
def test_new_method_is_ranked_among_published_results():
    board = ctbench.run(write_plugin("mine"), "ihdp", draws=8, compare=True, jobs=1).leaderboard().set_index("method")
    assert {"deeptreat", "bnn", "bart", "causal_forest", "knn"} < set(board.index)
    assert board["mean"]["mine"] == pytest.approx(board["mean"]["constant"])


@pytest.mark.slow
def test_published_rows_include_paper_scores():
    rows = json.loads(run_in_process("leaderboard --published -d ihdp --format json").stdout)
    assert {row["method"]: row["paper"] for row in rows}["deeptreat"] == 1.83


def test_plan_time_estimate_uses_published_seconds(monkeypatch):
    timed_records = make_knn_records([1, 1], seconds=36.0, settings=Settings(trials=12, tune_on="r-loss"))
    monkeypatch.setattr("ctbench.leaderboard.published.load_published_records", lambda dataset: timed_records)
    plan = make_plan([Request(["knn"], ["ihdp:test=0.35"], draws=100)], timeout=60)
    with Store(resolve_store_path(None)) as store:
        blocks = plan.resume_from_store(store, get_measured_seconds=get_published_seconds).blocks
    assert timedelta(seconds=sum(block.estimated_seconds for block in blocks)) == timedelta(hours=1)
