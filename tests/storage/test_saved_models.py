import json
import re
import subprocess
import sys

import pandas as pd
import pytest
import saved_tables
from saved_models import FOLDER, KINDS, answer
from saved_own_modules import BUILDERS
from unreleased_models import MAKERS

import smoothflow as sf
from smoothflow.storage import STORED_CLASSES, read_container


def opened(path):
    return sf.load(path, into=BUILDERS[path.stem]() if path.stem in BUILDERS else None)


def old_and_saved_again(name, folder):
    model = opened(FOLDER / f"{name}.safetensors")
    sf.save(model, folder / name)
    return model, opened(folder / name)


@pytest.mark.parametrize("name", KINDS)
def test_a_saved_model_still_gives_its_answers(name, tmp_path):
    question, expected = json.loads((FOLDER / f"{name}.json").read_text())
    for model in old_and_saved_again(name, tmp_path):
        assert answer(model, question) == pytest.approx(expected, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("name", saved_tables.KINDS)
def test_a_saved_table_model_keeps_its_scores_and_quantiles(name, tmp_path):
    target, expected = json.loads((FOLDER / f"{name}.json").read_text())
    rows = pd.read_parquet(FOLDER / f"{name}.parquet")
    for model in old_and_saved_again(name, tmp_path):
        found = saved_tables.answers(model, rows, target)
        for question, values in expected.items():
            assert found[question] == pytest.approx(values, rel=1e-4, abs=1e-3), question


def test_every_stored_class_is_in_a_saved_model(tmp_path):
    covered = set()
    # Saved again, since a migration may have put newer classes in the place of the file's.
    models = [opened(path) for path in FOLDER.glob("*.safetensors")]
    for make in MAKERS.values():
        sf.save(make(), tmp_path / "new")
        models.append(sf.load(tmp_path / "new"))
    for model in models:
        sf.save(model, tmp_path / "again")
        tree = read_container(tmp_path / "again", "model").content
        covered |= set(re.findall(r'"part": "(\w+)"', json.dumps(tree)))
    ours = {name for name, cls in STORED_CLASSES.items() if cls.__module__.startswith("smoothflow")}
    assert ours - covered == set()


def test_opening_an_old_flow_imports_no_pandas():
    code = "import smoothflow, sys; smoothflow.load(sys.argv[1]); sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, FOLDER / "coupling.safetensors"], check=True)
