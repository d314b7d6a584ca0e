import json
import os

import pytest
import safetensors.torch
import torch
from support import perturbed
from torch import nn

import smoothflow as sf
from smoothflow.atomic import atomic_file


@pytest.fixture
def path(tmp_path):
    sf.save(sf.coupling_flow(2, layers=1, hidden=(4,)), tmp_path / "flow.safetensors")
    return tmp_path / "flow.safetensors"


def rewrite(path, old, new):
    with safetensors.safe_open(path, "pt") as file:
        text = file.metadata()["smoothflow"]
    assert old in text
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save(tensors, {"smoothflow": text.replace(old, new)}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
        (lambda path: path.write_bytes(b""), "not a smoothflow model"),
        (lambda path: torch.save({"a": 1}, path), "not a smoothflow model"),
        (lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path), "not a smoothflow"),
        (lambda path: rewrite(path, '"format": 2', '"format": 3'), "newer.*upgrade"),
        (lambda path: rewrite(path, '"coupling"', '"os.system"'), "unknown part, 'os.system'"),
        (lambda path: rewrite(path, '"depth": 8', '"depth": "x"'), "damaged"),
        (lambda path: rewrite(path, '"inputs": 1', '"inputs": 3'), "damaged"),
        (lambda path: rewrite(path, '"format": 2', '"format": 0'), "not a smoothflow"),
        (lambda path: rewrite(path, '"inputs": 1', '"inputs": 1000000000'), "larger than its"),
        (lambda path: rewrite(path, "[4]", "[60000, 60000]"), "far larger than its weights"),
        (lambda path: rewrite(path, "[4]", "[" * 200 + "]" * 200), "nest more than 100"),
        (lambda path: rewrite(path, "[4]", "[" * 10**5 + "]" * 10**5), "not a smoothflow"),
        (lambda path: path.unlink(), "there is no model file"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(path, damage, message):
    damage(path)
    with pytest.raises((ValueError, OSError), match=message) as caught:
        sf.load(path)
    assert path.name in str(caught.value)
    assert "\n" not in str(caught.value)


def test_the_description_names_parts_and_no_modules(path):
    with safetensors.safe_open(path, "pt") as file:
        text = file.metadata()["smoothflow"]
    assert json.loads(text)["model"]["part"] == "flow"
    assert "smoothflow" not in text


def test_users_modules_load_into_a_rebuilt_flow(tmp_path):
    def build(width=5):
        def network(inputs, outputs):
            return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))

        return sf.coupling_flow(5, layers=3, network=network)

    flow, x = perturbed(build(), 0.05), torch.randn(9, 5)
    sf.save(flow, tmp_path / "flow")
    with pytest.raises(ValueError, match=r"your own Sequential.*into=flow"):
        sf.load(tmp_path / "flow")
    with pytest.raises(ValueError, match="built differently"):
        sf.load(tmp_path / "flow", into=build(6))
    assert torch.equal(sf.load(tmp_path / "flow", into=build())(x), flow(x))


def test_a_loaded_flow_trains_on_and_leaves_random_state(path):
    state = torch.get_rng_state()
    flow = sf.load(path)
    assert torch.equal(state, torch.get_rng_state())
    sf.save(flow, path)
    result = sf.fit(flow, torch.rand(300, 2), max_steps=30, seed=0)
    assert result.best_loss < result.history[0].validation_loss


def test_a_failed_write_leaves_the_old_file_and_no_litter(path):
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_files_respect_the_umask(tmp_path):
    previous = os.umask(0o027)
    try:
        sf.save(sf.layers.LU(2), tmp_path / "layer")
    finally:
        os.umask(previous)
    assert (tmp_path / "layer").stat().st_mode & 0o777 == 0o640
