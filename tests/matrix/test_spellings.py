"""A matrix gives the same plan however it was saved or spelt."""

import codecs
import json
import re

import jsonschema
import pytest
import yaml
from support import ROOT, Project

from imgbuild.matrix import json_schema

PLAIN = """\
version: 1
name: t
matrix:
  python: 3.11
  cuda: 12.8
  torch: 2.9.1
  arch: [sm86, sm90]
gpus: [A40, H100 SXM]
packages: [-r requirements.txt]
env: {GREETING: héllo}
workloads:
  one: {source: ., command: python train.py}
  two: {source: ., command: python train.py}
"""
REQUIREMENTS = "einops>=0.8  # café\nnumpy\n"
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "no-last-newline": lambda text: text.rstrip().encode(),
}
SPELT_AS = {
    "3.11": ["py311", "311", "'3.11'", "cp311", "[3.11]"],
    "12.8": ["cu128", "12.8.1", "CU128", "128"],
    "2.9.1": ["2.9.1+cu128", "2.9", "v2.9.1", "2.9+CU128"],
    "  cuda: 12.8\n  torch: 2.9.1": ["  torch: 2.9.1+cu128"],
    "sm86": ["sm_86", "8.6", "SM86", "86"],
    "A40": ["NVIDIA A40", "a40"],
    "H100 SXM": ["NVIDIA H100 80GB HBM3", "H100_SXM", "h100-sxm"],
    "one: {source: ., command: python train.py}\n  two: {source: ., command: python train.py}": [
        "one: &both {source: ., command: python train.py}\n  two: *both",
        "one: &one {source: ., command: python train.py}\n  two: {<<: *one, source: .}",
    ],
}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "mes modèles")
    project.write("requirements.txt", REQUIREMENTS)
    project.write("matrix.yaml", PLAIN)
    return project


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_however_the_files_were_saved(project, saved):
    plain = project.plan()
    project.file.write_bytes(saved(PLAIN))
    (project.folder / "requirements.txt").write_bytes(saved(REQUIREMENTS))
    assert project.plan() == plain
    assert plain.cells[0].packages == ("einops>=0.8", "numpy")


@pytest.mark.parametrize(("old", "new"), [(old, n) for old, new in SPELT_AS.items() for n in new])
def test_however_a_value_is_spelt(project, old, new):
    plain, text = project.plan(), PLAIN.replace(old, new)
    assert text != PLAIN
    project.write("matrix.yaml", text)
    assert project.plan() == plain
    assert not complaints(text)


def complaints(text):
    """An editor's, which has no type for a day."""
    data = json.loads(json.dumps(yaml.safe_load(text), default=str))
    validator = jsonschema.Draft202012Validator(json.loads(json_schema.document()))
    return [error.message for error in validator.iter_errors(data)]


def test_the_published_schema_is_todays():
    assert (ROOT / json_schema.FILE).read_text() == json_schema.document()
    jsonschema.Draft202012Validator.check_schema(json.loads(json_schema.document()))


@pytest.mark.parametrize("wrong", ["pakages: [a]", "smoke: {timeout: soon}", "env: [A=1]"])
def test_an_editor_marks_what_is_wrong(wrong):
    assert complaints(f"version: 1\nname: t\n{wrong}")


def test_init_points_editors_to_a_schema_that_takes_its_file(tmp_path):
    assert Project(tmp_path).run("init", "new/matrix.yaml").status == 0
    starter = (tmp_path / "new/matrix.yaml").read_text()
    named = re.match(r"# yaml-language-server: \$schema=(.*)", starter)[1]
    assert (tmp_path / "new" / named).read_text() == json_schema.document()
    assert not complaints(starter)


@pytest.mark.parametrize("file", [ROOT / "matrix.yaml", *sorted(ROOT.glob("examples/*/*.yaml"))])
def test_an_editor_takes_the_shipped_matrices(file):
    assert not complaints(file.read_text())
