"""The test that every family, layer and flow must pass, for people who write their own."""

import copy
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.families import Family
from smoothflow.flows import Flow
from smoothflow.layers import Elementwise, Layer
from smoothflow.loading import load
from smoothflow.randomness import seeded_run
from smoothflow.storage import save

_ROWS = 6
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 5e-3}


class CheckError(AssertionError):
    """A part breaks its contract. `sf.check` raises it, with a line for each broken promise.

    Example:
        >>> class Doubling(sf.Layer):  # Its log determinant is wrong.
        ...     def forward(self, x, context=None):
        ...         return 2 * x, 0 * x[..., 0]
        ...     def inverse(self, z, context=None):
        ...         return z / 2, 0 * z[..., 0]
        >>> sf.check(Doubling(), 2)
        Traceback (most recent call last):
        smoothflow.diagnostics.contract.CheckError: ...
    """


def check(
    part: Family | Layer | Flow,
    shape: int | Sequence[int] | None = None,
    *,
    context: int | None = None,
    perturb: float = 0.3,
    seed: int = 0,
) -> dict[str, float]:
    """Test a family, a layer or a flow of your own against the contract that the library relies on.

    A copy with its weights moved by noise goes through the round trip, the log determinant against
    autograd's Jacobian, batch and context shapes, gradients, both float types, a NaN in one row,
    and saving.

    Args:
        part: what to test. It stays unchanged.
        shape: that of one data point; by default the one that the part declares.
        context: the size of a context vector; by default the one that the part declares.
        perturb: the size of the noise. Most parts start as the identity, which would hide errors.
        seed: for the noise and the test points.

    Returns:
        Each check's largest relative error, by its name.

    Raises:
        CheckError: naming each check that failed.

    Example:
        >>> sf.check(sf.Affine())["round trip"] < 1e-9
        True
    """
    if isinstance(part, type):
        raise TypeError(f"check takes an instance, such as {part.__name__}(), and not the class")
    if not isinstance(part, Family | nn.Module):
        raise TypeError(f"check takes a Family, a Layer or a Flow, not a {type(part).__name__}")
    with seeded_run(seed, torch.device("cpu"), users_code=True), torch.enable_grad():
        layer, event, size = _as_layer(part, shape, context)
        trial = _Trial(copy.deepcopy(layer).cpu().double().eval(), event, size, perturb)
        checks: dict[str, Callable[[], float]] = {
            "round trip": trial.round_trip,
            "log det": trial.log_det,
            "batch shapes": trial.batch_shapes,
            "gradients": trial.gradients,
            "float32": trial.float32,
            "NaN stays in its row": trial.nan_rows,
            "saving": trial.saving,
        }
        if isinstance(part, Family):
            checks |= {"zeros are the identity": lambda: _identity(part)}
            checks |= {"increasing": lambda: _increasing(part)}
        errors, failures = {}, []
        for name, run in checks.items():
            try:
                errors[name] = run()
            except Exception as error:  # A user's code may fail in any way; each is a finding.
                failures.append(f"{name}: {error}")
    if failures:
        raise CheckError("\n".join([f"{type(part).__name__} fails these checks:", *failures]))
    return errors


class _WholeFlow(Layer):
    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.flow = flow

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.flow.to_latent(x, context)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.flow.to_data(z, context)


def _as_layer(
    part: Any, shape: int | Sequence[int] | None, context: int | None
) -> tuple[Layer, tuple[int, ...], int]:
    if isinstance(part, Family):
        # With a context, the family meets per-row parameters as well as broadcast ones.
        return Elementwise(3, family=part, context=2, hidden=()), (3,), 2

    def declared(name: str) -> Any:
        found = (getattr(module, name, None) for module in part.modules())
        return next((value for value in found if value and isinstance(value, int | tuple)), None)

    shape = shape or declared("shape") or declared("features")
    if shape is None:
        raise ValueError("pass the shape of one data point, as in check(layer, 4)")
    event = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    size = part.reader.size if isinstance(part, Flow) else declared("context") or 0
    size = size if context is None else context
    return _WholeFlow(part) if isinstance(part, Flow) else part, event, size


def _compare(what: str, found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        raise CheckError(f"{what} has shape {tuple(found.shape)}, not {tuple(expected.shape)}")
    error = ((found - expected).abs() / (1 + expected.abs())).max().item()
    if not error <= _TOLERANCES[found.dtype]:
        raise CheckError(f"{what} is off by {error:.2g}")
    return error


def _identity(family: Family) -> float:
    x, zeros = 3 * torch.randn(100).double(), torch.zeros(family.n_params).double()
    y, log_slope = family.forward(x, zeros)
    return max(_compare("the value", y, x), _compare("the log slope", log_slope, 0 * x))


def _increasing(family: Family) -> float:
    x = torch.linspace(-8, 8, 801).double()
    y, _ = family.forward(x, torch.randn(16, 1, family.n_params).double())
    if not (y.diff() > 0).all():
        raise CheckError("the map does not rise everywhere")
    return 0.0


class _Trial:
    """A layer away from the identity, with inputs for it. Each method is one check."""

    def __init__(self, layer: Layer, event: tuple[int, ...], size: int, perturb: float) -> None:
        self.layer, self.event = layer, event
        self.x = torch.randn(_ROWS, *event, dtype=torch.float64)
        self.context = torch.randn(_ROWS, size, dtype=torch.float64) if size else None
        with torch.no_grad():
            rows = 1.5 * torch.randn(200, *event, dtype=torch.float64) + 0.3
            if isinstance(layer, _WholeFlow):
                layer.flow.initialize(rows, torch.randn(200, size).double() if size else None)
            elif isinstance(layer, Layer) and layer.needs_data():
                layer.initialize(rows)
            for parameter in layer.parameters():
                # Scaled by the fan-in, so that a wide network is moved no more than a narrow one.
                fan_in = parameter[0].numel() if parameter.ndim > 1 and len(parameter) else 1
                parameter.add_(torch.randn_like(parameter), alpha=perturb / max(1, fan_in) ** 0.5)

    def _both(self, layer: Layer, x: Tensor, context: Tensor | None) -> list[Tensor]:
        return [*layer(x, context), *layer.inverse(x, context)]

    def _agree(self, found: list[Tensor], expected: list[Tensor]) -> float:
        names = ("forward's value", "forward's log det", "inverse's value", "inverse's log det")
        return max(map(_compare, names, found, expected))

    def round_trip(self) -> float:
        z, forward = self.layer(self.x, self.context)
        x, backward = self.layer.inverse(z, self.context)
        return max(
            _compare("inverse(forward(x))", x, self.x),
            _compare("the sum of the two log dets", forward + backward, self.x.new_zeros(_ROWS)),
        )

    def log_det(self) -> float:
        x, context = self.x[:1], None if self.context is None else self.context[:1]

        def error(name: str, direction: Any) -> float:
            jacobian: Any = torch.autograd.functional.jacobian(
                lambda x: direction(x, context)[0], x
            )
            expected = torch.linalg.slogdet(jacobian.reshape(1, x.numel(), x.numel()))[1]
            return _compare(f"{name}'s, against autograd,", direction(x, context)[1], expected)

        return max(error("forward", self.layer), error("inverse", self.layer.inverse))

    def batch_shapes(self) -> float:
        x, context = self.x, self.context
        flat = self._both(self.layer, x, context)
        arrangements: list[Callable[[Tensor], Tensor]] = [
            lambda rows: rows.unflatten(0, (2, _ROWS // 2)),
            lambda rows: rows[0],
        ]
        errors = [
            self._agree(
                self._both(self.layer, arrange(x), None if context is None else arrange(context)),
                [arrange(each) for each in flat],
            )
            for arrange in arrangements
        ]
        if context is not None:
            shared = self._both(self.layer, x, context[0].expand_as(context))
            errors.append(self._agree(self._both(self.layer, x, context[0]), shared))
            crossed = self._both(self.layer, x[:, None], context)
            errors.append(self._agree([each.diagonal().movedim(-1, 0) for each in crossed], flat))
        return max(errors)

    def gradients(self) -> float:
        """Autograd against a finite difference along one random direction of all the weights."""
        layer, step = copy.deepcopy(self.layer), 1e-6
        inputs = [self.x.clone().requires_grad_(), *layer.requires_grad_().parameters()]
        directions = [torch.randn_like(each) for each in inputs]

        def total_after(move: float) -> Tensor:
            for each, direction in zip(inputs, directions, strict=True):
                each.data.add_(direction, alpha=move)
            outputs = self._both(layer, inputs[0], self.context)
            return torch.stack([output.sin().mean() for output in outputs]).sum()

        found = torch.autograd.grad(total_after(0), inputs, materialize_grads=True)
        slope = sum((a * b).sum() for a, b in zip(found, directions, strict=True))
        difference = (total_after(step) - total_after(-2 * step)) / (2 * step)
        return _compare("the gradient", torch.as_tensor(slope).float(), difference.float())

    def _single(self) -> tuple[Layer, Tensor, Tensor | None]:
        context = None if self.context is None else self.context.float()
        return copy.deepcopy(self.layer).float(), self.x.float(), context

    def float32(self) -> float:
        found = self._both(*self._single())
        if any(each.dtype != torch.float32 for each in found):
            raise CheckError("float32 inputs give outputs of another dtype")
        return self._agree(found, self._both(self.layer, self.x, self.context))

    def nan_rows(self) -> float:
        layer, x, context = self._single()
        clean = self._both(layer, x, context)
        x[0] = torch.nan
        spoiled = self._both(layer, x, context)
        if not (spoiled[0][0].isnan().any() and spoiled[2][0].isnan().any()):
            raise CheckError("a NaN goes in and none comes out")
        return self._agree([each[1:] for each in spoiled], [each[1:] for each in clean])

    def saving(self) -> float:
        blank = copy.deepcopy(self.layer)
        for parameter in blank.parameters():
            parameter.data.zero_()
        with tempfile.TemporaryDirectory() as folder:
            save(self.layer, Path(folder) / "layer.safetensors")
            load(Path(folder) / "layer.safetensors", into=blank)
        expected = self._both(self.layer, self.x, self.context)
        return self._agree(self._both(blank, self.x, self.context), expected)
