import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import ctbench
from ctbench import UsageError
from ctbench.registry import DATASET, METHOD, list_plugins, resolve_specs
from ctbench.registry.discovery import get_revision, get_summary
from ctbench.registry.sources import Sources
from support import parse_records, run_cli, write_numbered_dataset, write_plugin


@pytest.mark.parametrize(
    ("text", "kind", "canonical"),
    [
        ("ihdp:test=0.30", DATASET, ["ihdp"]),
        ("nsabp:outcome=rate:kappa=0.25,1.0", DATASET, ["nsabp:outcome=rate", "nsabp:kappa=1:outcome=rate"]),
        ("ridge:alpha=3", METHOD, ["ridge:alpha=3"]),  # fixing the default removes it from the search space
    ],
)
def test_specs_have_one_canonical_form(text, kind, canonical):
    assert [spec.text for spec in resolve_specs(text, kind)] == canonical


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rigde", "Did you mean 'ridge'"),
        ("ridge:alpah=1", "Did you mean 'alpha'"),
        ("ridge:alpha=-1", "above 0"),
        ("ridge:alpha", "name:key=value"),
        ("ridge:alpha=1:alpha=2", "twice"),
        ("./absent.py", "no such file"),
    ],
)
def test_invalid_spec_error_names_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        resolve_specs(text, METHOD)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def (", r"SyntaxError.*line 1"),
        ("import no_such_library", "no_such_library"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "found none"),
        ("import ctbench\nclass A(ctbench.Method): pass\nclass B(ctbench.Method): pass", "found A, B"),
        ("import ctbench\nclass A(ctbench.Method): name = 'ridge'", "clashes"),
        ("import ctbench\nclass A(ctbench.Method): search_space = {'depth': None}", "not a field"),
    ],
)
def test_invalid_plugin_file_error_names_the_cause(source, message):
    Path("broken.py").write_text(source)
    with pytest.raises(UsageError, match=message):
        resolve_specs("broken.py", METHOD)


def test_fingerprint_covers_helper_modules_and_libraries():
    Path("constants.py").write_text("SHIFT = 1\n")
    file = write_plugin("mine", imports="import constants\nimport sklearn")
    before = resolve_specs(file, METHOD)[0].plugin
    assert {"numpy", "sklearn"} <= before.libraries.keys()
    assert resolve_specs(file, METHOD)[0].plugin.fingerprint == before.fingerprint
    Path("constants.py").write_text("SHIFT = 2\n")
    assert resolve_specs(file, METHOD)[0].plugin.fingerprint != before.fingerprint


@pytest.mark.parametrize(
    ("source", "depends_on_export"),
    [
        ("import ctbench\nctbench.{name}", True),
        ("import ctbench.contracts\nctbench.{name}", True),
        ("from ctbench import {name}", True),
        ("from ctbench.contracts import Method  # see {name}", False),
    ],
)
@pytest.mark.parametrize("name", ["cross_fit", "from_sklearn"])
def test_lazy_export_is_a_dependency_only_of_files_that_can_use_it(name, source, depends_on_export):
    Path("mine.py").write_text(source.format(name=name))
    sources = Sources()
    sources.add_file("mine", Path("mine.py"))
    assert (getattr(ctbench, name).__module__ in sources.files) == depends_on_export


@pytest.mark.slow
def test_plugins_keep_separate_helper_modules_after_their_files_are_deleted(monkeypatch, tmp_path):
    specs = []
    for shift in (1, 2):
        (tmp_path / str(shift)).mkdir()
        monkeypatch.chdir(tmp_path / str(shift))
        Path("shared_name.py").write_text(f"SHIFT = {shift}\n")
        specs += resolve_specs(
            write_plugin(f"m{shift}", "import shared_name; self.means = [0, shared_name.SHIFT + 1]"), METHOD
        )
        for file in Path().glob("*.py"):
            file.unlink()
    results = ctbench.run(specs, write_numbered_dataset(), draws=2, jobs=1)
    assert [record.metrics["ate_bias"] for record in results] == pytest.approx([1, 1, 2, 2])


@pytest.mark.slow
def test_class_plugin_is_refitted_only_if_its_closure_changes():
    def build_method_class(effect):
        @dataclass
        class FixedEffect(ctbench.Method):
            extra: float = 0.0

            def fit(self, train, validation, seed):
                pass

            def predict_effects(self, x):
                return np.full((len(x), 1), effect + self.extra)

        return FixedEffect

    methods = [build_method_class(effect)(extra=1) for effect in (1, 1, 5)]
    first, repeated, changed = (
        ctbench.run([method], write_numbered_dataset(), draws=1, jobs=1).records[0] for method in methods
    )
    assert first.method == "fixed_effect:extra=1"
    assert repeated == first
    assert (first.metrics["ate_bias"], changed.metrics["ate_bias"]) == pytest.approx((1, 5))


@pytest.mark.slow
def test_entry_points_add_methods_and_a_broken_one_affects_no_other(monkeypatch):
    write_plugin("extra_methods")
    Path("extra-1.dist-info").mkdir()
    Path("extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    entry_points = ["outside = extra_methods:Plugin", "broken = not_there:Nothing", "constant = extra_methods:Plugin"]
    Path("extra-1.dist-info/entry_points.txt").write_text("\n".join(["[ctbench.methods]", *entry_points]))
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    process = run_cli("run -m outside -m constant --draws 1 --jobs 1 --json -d", write_numbered_dataset())
    assert [record["status"] for record in parse_records(process)] == ["ok", "ok"]
    assert "'constant' clashes" in process.stderr
    listing = run_cli("list methods").stdout
    assert "Broken" in listing
    assert "deeptreat" in listing


@pytest.mark.slow
@pytest.mark.parametrize("kind", [METHOD, DATASET])
def test_built_in_name_revision_and_summary_match_its_class(kind):
    for name in list_plugins(kind):
        cls = resolve_specs(name, kind)[0].plugin.load()
        assert cls.name == name
        assert resolve_specs(cls, kind)[0].text == name
        assert get_revision(name, kind) == cls.revision
        assert get_summary(name, kind) == cls.__doc__.strip().splitlines()[0]
