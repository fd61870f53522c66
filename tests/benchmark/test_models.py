"""`ctbench.fit`, and the predictions of its models."""

import csv
from pathlib import Path

import numpy as np
import pytest

import ctbench
from ctbench import UsageError
from support import make_patient_table, run_cli, write_plugin

TABLE = make_patient_table()
X = TABLE.drop(columns=["arm", "cd4"])


def test_model_recommends_in_users_labels():
    model = ctbench.fit("ridge", X, TABLE.arm, TABLE.cd4, trials=3)
    new_rows = X.head(2).assign(age=[25, 75])
    assert model.arms == ["None", "Drug é", "NA"]
    assert model.recommend(new_rows).tolist() == ["None", "Drug é"]
    assert model.predict_effects(new_rows) == pytest.approx(np.array([[-100, -40], [100, -40]]), abs=15)
    minimizing_model = ctbench.fit(
        "ridge", data=TABLE, treatment="arm", outcome="cd4", covariates="all", minimize=True, control="na", trials=0
    )
    assert (minimizing_model.arms[0], minimizing_model.recommend(new_rows).tolist()) == ("NA", ["Drug é", "NA"])


def test_arrays_keep_their_columns_and_label_type():
    rng = np.random.default_rng(0)
    x, t = np.column_stack([np.arange(200), np.ones(200), rng.normal(size=200)]), rng.choice([10, 5], 200)
    model = ctbench.fit("ridge", x, t, (t == 10) * (x[:, 0] - 100.0), trials=0, propensity=np.full(200, 0.5))
    assert model.recommend(x[[0, -1]]).tolist() == [5, 10]
    with pytest.raises(UsageError, match="Expected 3 columns"):
        model.recommend(x[:, :2])
    with pytest.raises(UsageError, match="gives no intervals"):
        model.predict_intervals(x)


def test_misaligned_pandas_inputs_are_rejected():
    with pytest.raises(UsageError, match="different orders"):
        ctbench.fit("ridge", X, TABLE.arm, TABLE.cd4.sort_values())
    with pytest.raises(UsageError, match="300 rows"):
        ctbench.fit("ridge", X, TABLE.arm, TABLE.cd4.to_numpy()[1:])


@pytest.mark.slow
def test_plugin_model_predicts_in_new_process_without_plugin_file():
    TABLE.replace("NA", "=cmd()").to_csv("trial.csv", index=False)
    Path("helper.py").write_text("def slope(): return 0.1\n")
    body = "def predict_outcomes(self, x): return np.outer(x[:, 0] - 50, [0, -1, 1]) * helper.slope()"
    run_cli(
        "fit --data trial.csv --treatment arm --outcome cd4 --covariates all -o m.model -m",
        write_plugin("mine", body=body, imports="import helper"),
    )
    for file in Path().glob("*.py"):
        file.unlink()
    new_rows = X.head(3).assign(
        age=[70, 30, 60], city=["Oslo", "Basel", ""], code=["007", "-1.5", "@sum"], recommended="old"
    )
    new_rows.iloc[:, ::-1].rename(columns=str.upper).rename(columns={"RECOMMENDED": "recommended"}).to_csv(
        "new.csv", index=False
    )
    assert "unseen" in run_cli("predict --trust-code m.model --data new.csv -o out.csv").stderr
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["recommended"] for row in rows] == ["Drug é", "'=cmd()", "Drug é"]
    assert [(row["CODE"], row["recommended_input"]) for row in rows] == [
        ("007", "old"),
        ("-1.5", "old"),
        ("'@sum", "old"),
    ]
    assert [float(row["effect_Drug é"]) for row in rows] == pytest.approx([2, -2, 1])
    with pytest.raises(UsageError, match="'age'"):
        ctbench.load_model("m.model", trust_code=True).predict(new_rows.drop(columns="age"))


@pytest.mark.parametrize(
    ("option", "message"), [("trials", "--trials"), ("seed", "--seed"), ("tune_on", "tuning loss")]
)
def test_invalid_tuning_settings_are_rejected(option, message):
    with pytest.raises(UsageError, match=message):
        ctbench.fit("ridge", X, TABLE.arm, TABLE.cd4, **{option: -1})
