import json
import re

import pytest
from saved_models import FOLDER, KINDS, answer

import smoothflow as sf
from smoothflow.storage import STORED_CLASSES, read_container


@pytest.mark.parametrize("name", KINDS)
def test_a_saved_model_still_gives_its_answers(name):
    question, expected = json.loads((FOLDER / f"{name}.json").read_text())
    found = answer(sf.load(FOLDER / f"{name}.safetensors"), question)
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-3)


def test_every_stored_class_is_in_a_saved_model():
    covered = set()
    for name in KINDS:
        sf.load(FOLDER / f"{name}.safetensors")
        tree = read_container(FOLDER / f"{name}.safetensors", "model")[0]
        covered |= set(re.findall(r'"part": "(\w+)"', json.dumps(tree)))
    ours = {name for name, cls in STORED_CLASSES.items() if cls.__module__.startswith("smoothflow")}
    assert ours - covered == set()
