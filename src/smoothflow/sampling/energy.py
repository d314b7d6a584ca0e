"""A user's energy function, held to its contract."""

import math
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor

EnergyFunction = Callable[[Tensor], Tensor]

_NO_GRADIENT = (
    "the energy has no gradient with respect to x: compute it from x with PyTorch operations, "
    "without .detach(), .item(), NumPy or torch.no_grad()"
)
_BATCH_ADVICE = (
    "write x[:, 0] for x[0], .sum(-1) for .sum(), torch.where for if and torch.exp for math.exp, "
    "or wrap a function of one point in torch.vmap"
)
# What PyTorch says when NumPy or plain Python is handed a batch that carries a gradient.
_SIGNS_OF_NUMPY = ("requires grad", "numpy.ndarray")
_SIGNS_OF_ONE_POINT = ("Boolean value of Tensor", "only one element", "converted to Scalar")


class EnergyError(ValueError):
    """An energy or a likelihood that breaks its contract, as by returning NaN or a wrong shape.

    Example:
        >>> try:
        ...     sf.fit_energy(sf.coupling_flow(2), lambda x: x.sum())
        ... except sf.EnergyError as error:
        ...     print(str(error)[:42])
        the energy must return one value per point
    """


class Energy:
    """Calls `function` on float64 points, and gives one float64 value for each, on the CPU.

    On the CPU the function gets float64 unless it refuses that: a log likelihood of size 1e6 has
    no useful digits after the point in float32. On other devices it gets `dtype` first.
    """

    def __init__(self, function: EnergyFunction, dtype: torch.dtype, device: torch.device) -> None:
        if not callable(function):
            raise EnergyError(f"the energy must be a function, not a {type(function).__name__}")
        self.function, self.device = function, device
        first = torch.float64 if device.type == "cpu" else dtype
        self._dtypes = [first, torch.float32 if first == torch.float64 else torch.float64]
        self.rounding = 0.0
        """The relative spacing of the numbers that the function returns."""

    def __call__(self, x: Tensor, *, lenient: bool = False) -> Tensor:
        """The energies of `x`.

        A search visits wild points, at which a sound model overflows or a Cholesky factor fails.
        It asks to be `lenient`, and such points then count as forbidden. An exception that the
        user's own code raises is never taken for that.
        """
        if lenient:
            values = self._surviving(x)
            return values.masked_fill(values.isnan(), math.inf)
        values = self._evaluate(x)
        for bad, name in ((values.isnan(), "NaN"), (values == -math.inf, "−inf")):
            if bad.any():
                raise EnergyError(
                    f"the energy returned {name} at {int(bad.sum())} of {len(x)} points, such as "
                    f"x = {show_point(x[bad][0])}: return +inf where x is forbidden, or give bounds"
                )
        return values

    def require_separate_rows(self, x: Tensor) -> None:
        """Refuse a function that sums over the batch by mistake, or that is random."""
        with torch.no_grad():
            together, apart = self(x, lenient=True), self(x[1:], lenient=True)
        gap = (together[1:] - apart).abs()
        if (gap > 1e-3 + 1e-4 * apart.abs()).any():
            raise EnergyError(
                "the energy of a point changes with the other points in its batch, or from call "
                "to call: sum over a point's own axes, as in .sum(-1), and draw no random numbers"
            )

    def _surviving(self, x: Tensor) -> Tensor:
        try:
            return self._evaluate(x)
        except Exception as error:
            if not is_numerical_failure(error):
                raise
            if len(x) == 1:
                return x.new_full((1,), math.nan)
            return torch.cat([self._surviving(half) for half in x.chunk(2)])

    def _evaluate(self, x: Tensor) -> Tensor:
        try:
            values = self._call(x)
        except (RuntimeError, TypeError, ValueError) as error:
            if any(sign in str(error) for sign in _SIGNS_OF_NUMPY) or _is_numpy_call(error):
                raise EnergyError(_NO_GRADIENT) from error
            if any(sign in str(error) for sign in _SIGNS_OF_ONE_POINT):
                raise EnergyError(
                    f"the energy takes no batch of points: {_BATCH_ADVICE}"
                ) from error
            raise
        if not isinstance(values, Tensor):
            if x.requires_grad or not hasattr(values, "shape"):
                kind = type(values).__name__
                raise EnergyError(f"the energy returned a {kind}, not a tensor, so {_NO_GRADIENT}")
            values = torch.as_tensor(values)
        if values.shape != x.shape[:1]:
            raise EnergyError(
                f"the energy must return one value per point, shape ({len(x)},) for x of shape "
                f"{tuple(x.shape)}, but returned shape {tuple(values.shape)}: {_BATCH_ADVICE}"
            )
        self.rounding = torch.finfo(values.dtype).eps if values.is_floating_point() else 0.0
        return values.cpu().double()

    def _call(self, x: Tensor) -> Any:
        try:
            # A copy, since the function may write into its argument.
            return self.function(x.to(self.device, self._dtypes[0], copy=True))
        except RuntimeError as error:
            if not any(word in str(error).lower() for word in ("dtype", "double", "scalar type")):
                raise
        values = self.function(x.to(self.device, self._dtypes[1], copy=True))
        self._dtypes.reverse()
        return values


def is_numerical_failure(error: Exception) -> bool:
    """Whether PyTorch refused the numbers of a point, as in a singular matrix or a scale of 0."""
    modules = [frame.f_globals.get("__name__", "") for frame in _frames(error)]
    if isinstance(error, ValueError):
        return modules[-1].startswith("torch.distributions") and "but found" in str(error)
    # Under vmap a distribution's refusal fails in its turn, as it writes the number into its text.
    is_wording = _frames(error)[-1].f_code.co_name == "__format__"
    is_refusal = is_wording and modules[-2].startswith("torch.distributions")
    return is_refusal or isinstance(error, torch.linalg.LinAlgError)


def _is_numpy_call(error: Exception) -> bool:
    """Whether a NumPy function choked on its arguments, as np.sum does on a tensor."""
    module = _frames(error)[-1].f_globals.get("__name__", "")
    return isinstance(error, TypeError) and module.startswith("numpy.")


def _frames(error: Exception) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def require_gradient(values: Tensor, gradient: Tensor | None) -> None:
    """Refuse an energy that is cut off from its argument, unless it is flat anyway."""
    finite = values[values.isfinite()]
    if gradient is None and (finite != finite[:1]).any():
        raise EnergyError(_NO_GRADIENT)


def show_point(x: Tensor) -> str:
    """A point's first coordinates, for a message."""
    numbers = [f"{value:.4g}" for value in x.detach().flatten()[:8].tolist()]
    return f"[{', '.join(numbers)}{', …' * (x.numel() > 8)}]"
