"""The table of records, the code, the kept files and the manual say the same."""

import re
from pathlib import Path

import pytest
import saved_plugin
from saved_models import FOLDER, cases, fields_in, fitted

import bayeskern as bk
from bayeskern.saving import classes, file
from bayeskern.saving.records import RECORDS

KEPT = sorted(FOLDER.glob(f"{file.FORMAT}/*.safetensors"))
OWN_FIELDS = {name: {word.split("=")[0] for word in fields.split()} for name, (_, fields) in RECORDS.items()}
# A plugin's likelihood gives the estimator these.
UNLISTED = ("", "noise_scale_", "degrees_of_freedom_", "dispersion_", "shape_", "precision_", "thresholds_")
CODE = re.compile(r"\b_[A-Za-z]|(bayeskern\w*|pyro|torch)\.(?!float)\w")


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    monkeypatch.setattr(bk.registry, "_catalogue", bk.registry.Catalogue())
    bk.register(saved_plugin)


def declared(pairs):
    """Each field of a class of the core, under the record that lists it; or else under its class."""
    found = set()
    for name, field in pairs:
        cls = classes.named(name)
        owners = {r for r in RECORDS if field in OWN_FIELDS[r] and issubclass(cls, classes.named(r))}
        if owners or (field not in UNLISTED and cls.__module__.startswith("bayeskern.")):
            found |= {(owner, field) for owner in owners or [name]}
    return found


@pytest.mark.slow
def test_the_table_follows_the_code_and_the_kept_files(tmp_path):
    """After a rename, change the attribute in the table. List a new field there, give it a default on its
    class, and run `saved_models.py`. To drop or change a field, raise the format and add a migration."""
    now, kept, every_case = set(), set(), cases()
    for path in KEPT:
        fitted(*every_case[path.stem]).save(tmp_path / "model")
        now |= fields_in(tmp_path / "model")
        kept |= fields_in(path)
    assert declared(now) == {(name, field) for name, fields in OWN_FIELDS.items() for field in fields}
    assert now == kept
    bases = {base for name, _ in now for base in classes.named(name).__mro__}
    assert [name for name in RECORDS if classes.named(name) not in bases] == []


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
def test_a_file_names_no_module_and_nothing_private(path):
    texts = {part for node in file.read(path)[0] for part in node if isinstance(part, str)}
    assert list(filter(CODE.search, texts)) == []


def test_a_renamed_attribute_needs_only_the_table(monkeypatch):
    monkeypatch.setitem(RECORDS, "MKLRegressor", ("MKLRegressor", "diagonals=_renamed expansion=_expansion"))
    model = bk.load(FOLDER / "1/LpNorm.safetensors")
    assert hasattr(model, "_renamed") and not hasattr(model, "_diagonals")


def test_the_manual_lists_every_record_with_its_fields():
    manual = (Path(__file__).parents[2] / "docs/saving.md").read_text()
    documented = []
    for row in re.findall(r"^\| `.*", manual.partition("### Records")[2], re.MULTILINE):
        names, fields = (re.findall(r"`(\w+)`", cell) for cell in row.split("|")[1:3])
        assert [name for name in names if OWN_FIELDS[name] != set(fields)] == []
        documented += names
    assert sorted(documented) == sorted(RECORDS)
