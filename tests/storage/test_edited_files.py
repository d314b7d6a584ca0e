"""Whatever is done to a file's description, it loads as a model or is refused by name."""

import contextlib
import json
import random

import pandas as pd
import pytest
import safetensors.torch
import torch
from saved_models import FOLDER

import smoothflow as sf

NAMES = ["coupling", "autoregressive", "radial-network", "lattice", "lattice-coupling", "image"]
ODD_VALUES = [-1, 0, 1, 2, 7, 40_000, 10**9, 10**30, 0.5, "x", None, True, [], {}, [10**6] * 2]


def parts_of(path):
    with safetensors.safe_open(path, "pt") as file:
        content = json.loads(file.metadata()["smoothflow"], parse_constant=pytest.fail)
    return content, safetensors.torch.load(path.read_bytes())


def places(node):
    items = node.items() if isinstance(node, dict) else enumerate(node)
    for key, item in items:
        yield node, key
        if isinstance(item, dict | list):
            yield from places(item)


def use(model):
    if isinstance(model, sf.Flow):
        is_image = isinstance(model, sf.images.ImageFlow)
        context = (
            (torch.tensor(0) if is_image else torch.zeros(2)) if model.is_conditional else None
        )
        model.log_prob(model.sample(2, context), context)
    else:
        model.score_samples(pd.read_parquet(FOLDER / "table-relations.parquet"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*NAMES, "table-relations"])
def test_an_edited_file_never_crashes(name, tmp_path):
    path, pick, refused = tmp_path / "model", random.Random(name), 0
    sf.save(sf.load(FOLDER / f"{name}.safetensors"), path)
    original, tensors = parts_of(path)
    for _ in range(40):
        content, edited = json.loads(json.dumps(original)), dict(tensors)
        if pick.random() < 0.25:
            key = pick.choice(sorted(edited))
            edited[key] = pick.choice([edited[key].flatten()[:-1], edited[key] * 99]).clone()
        else:
            node, key = pick.choice(list(places(content)))
            node[key] = pick.choice(ODD_VALUES)
        path.write_bytes(safetensors.torch.save(edited, {"smoothflow": json.dumps(content)}))
        try:
            model = sf.load(path)
        except sf.ModelFileError as error:
            assert str(path) in str(error)
            refused += 1
            continue
        # An edit may give another model, or one that fails. It must not end the process.
        with contextlib.suppress(Exception):
            use(model)
    assert refused > 0


def test_a_description_is_strict_json_and_keeps_its_infinities(tmp_path):
    result = sf.FitResult("diverged", 0, 0.0, 0, 0, float("inf"), [(0, 0.0, float("nan"), 1.0)])
    sf.save(result, tmp_path / "result")
    parts_of(tmp_path / "result")
    assert repr(vars(sf.load(tmp_path / "result"))) == repr(vars(result))
    sf.fit(
        sf.coupling_flow(2, layers=1), torch.randn(50, 2), max_steps=0, checkpoint=tmp_path / "c"
    )
    parts_of(tmp_path / "c")


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    result = sf.FitResult("converged", 0, pd.Timestamp(0), 0, 0, 0.0, [])
    with pytest.raises(TypeError, match="'seconds' is a Timestamp"):
        sf.save(result, tmp_path / "result")
    assert list(tmp_path.iterdir()) == []
