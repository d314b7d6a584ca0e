import json
import re
import subprocess
import sys

import pandas as pd
import pytest
import saved_tables
from saved_models import FOLDER, FOLDERS, KINDS, answer
from saved_own_modules import BUILDERS

import smoothflow as sf
from smoothflow.storage import FORMAT_VERSION, STORED_CLASSES, read_container


def opened(path):
    return sf.load(path, into=BUILDERS[path.stem]() if path.stem in BUILDERS else None)


def files_of(kinds):
    paths = (folder / f"{name}.safetensors" for folder in FOLDERS.values() for name in kinds)
    found = [path for path in paths if path.exists()]
    return pytest.mark.parametrize("path", found, ids=lambda path: str(path.relative_to(FOLDER)))


def old_and_saved_again(path, folder):
    model = opened(path)
    sf.save(model, folder / path.name)
    return model, opened(folder / path.name)


def test_each_format_has_its_files():
    names = {
        version: {path.stem for path in folder.glob("*.safetensors")}
        for version, folder in FOLDERS.items()
    }
    assert len(names[1]) == 31 and names[1] <= names[2]
    assert names[FORMAT_VERSION] == {*KINDS, *saved_tables.KINDS}
    for version, folder in FOLDERS.items():
        found = {read_container(path, "model").version for path in folder.glob("*.safetensors")}
        assert found == {version}


@files_of(KINDS)
def test_a_saved_model_still_gives_its_answers(path, tmp_path):
    question, expected = json.loads(path.with_suffix(".json").read_text())
    for model in old_and_saved_again(path, tmp_path):
        assert answer(model, question) == pytest.approx(expected, rel=1e-4, abs=1e-3)


@files_of(saved_tables.KINDS)
def test_a_saved_table_model_keeps_its_scores_and_quantiles(path, tmp_path):
    target, expected = json.loads(path.with_suffix(".json").read_text())
    rows = pd.read_parquet(path.with_suffix(".parquet"))
    for model in old_and_saved_again(path, tmp_path):
        found = saved_tables.answers(model, rows, target)
        for question, values in expected.items():
            assert found[question] == pytest.approx(values, rel=1e-4, abs=1e-3), question


def test_every_stored_class_is_in_a_saved_model(tmp_path):
    covered = set()
    # Saved again, since a migration may have put newer classes in the place of the file's.
    for path in FOLDER.rglob("*.safetensors"):
        sf.save(opened(path), tmp_path / "again")
        tree = read_container(tmp_path / "again", "model").content
        covered |= set(re.findall(r'"part": "(\w+)"', json.dumps(tree)))
    ours = {name for name, cls in STORED_CLASSES.items() if cls.__module__.startswith("smoothflow")}
    assert ours - covered == set()


def test_opening_an_old_flow_imports_no_pandas():
    code = "import smoothflow, sys; smoothflow.load(sys.argv[1]); sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, FOLDER / "coupling.safetensors"], check=True)
