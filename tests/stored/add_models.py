"""Save small models of each built-in method, in the format of the ctbench that runs this script.

An existing example is never rewritten: later versions must open it. Usage: python add_models.py [VARIANT...]
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from setting_tables import build_small_spec, fit_small_model, list_methods

import ctbench
from ctbench.registry import METHOD, resolve_specs
from ctbench.store.model_files import FORMAT_VERSION
from support import make_patient_table

OUTPUT_DIRECTORY = Path(__file__).parent / f"models-{FORMAT_VERSION}"
COVARIATES = ["age", "weight", "income", "city", "smoker"]


def save_example(stem, model):
    model.save(OUTPUT_DIRECTORY / f"{stem}.model")
    predictions[stem] = model.predict(table.head(3)).drop(columns=table.columns).to_dict("list")
    index_path.write_text(json.dumps(predictions, indent=1, ensure_ascii=False) + "\n")


table = make_patient_table()
two_arms, three_arms = table[table.arm != "NA"].head(50), table.head(90)
success = (three_arms.cd4 > 560).astype(int)
spending = (two_arms.cd4 > 530) * 2 ** (two_arms.cd4 / 40 - 8)
# Each variant's training rows and goal. With three arms and a 0/1 outcome, `ensemble` also has networks.
VARIANTS = {
    "continuous": (two_arms, "effects"),
    "binary": (three_arms.assign(cd4=success), "effects"),
    "policy": (two_arms.assign(cd4=(two_arms.cd4 > 560).astype(int)), "policy"),
    "nonlinear": (
        table.head(120).assign(cd4=lambda rows: 1e4 / (1 + (rows.age - 50) ** 2 / 99 + rows.income / 2e4)),
        "effects",
    ),
    "cost": (two_arms.assign(cd4=spending.round(2)), "effects"),
}
ONLY_METHODS = {"policy": ["bnn", "deeptreat", "ponet"], "nonlinear": ["ensemble"]}

OUTPUT_DIRECTORY.mkdir(exist_ok=True)
index_path = OUTPUT_DIRECTORY / "predictions.json"
predictions = json.loads(index_path.read_text()) if index_path.exists() else {}
for variant in sys.argv[1:] or VARIANTS:
    rows, goal = VARIANTS[variant]
    for name in list_methods(of_arms=True):
        stem = name if variant == "continuous" else f"{name}-{variant}"
        method = resolve_specs(name, METHOD)[0].plugin.load()
        has_too_many_arms = rows.arm.nunique() > (method.limits.max_arms or 3)
        is_redundant = name not in ONLY_METHODS.get(variant, [name])
        if stem in predictions or has_too_many_arms or is_redundant:
            continue
        columns = {"treatment": "arm", "outcome": "cd4", "covariates": COVARIATES}
        save_example(stem, ctbench.fit(build_small_spec(name), data=rows, goal=goal, trials=0, **columns))
for name in list_methods(of_arms=False):
    if name not in predictions:
        save_example(name, fit_small_model(name))
