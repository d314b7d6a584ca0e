"""The choice between the fused kernels and plain PyTorch, and the kernels' place in autograd."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from smoothflow.kernels.layout import plan
from smoothflow.kernels.member import Member
from smoothflow.kernels.memory import Unreadable, is_readable, laid_out_like

Plain = Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor]]

_setting: ContextVar[bool | None] = ContextVar("use_kernels", default=None)


@contextmanager
def use_kernels(setting: bool | None) -> Iterator[None]:
    """Choose the back end within a `with` block.

    False is plain PyTorch. None, the default, uses the fused kernels for float32 on the CPU. True
    also uses the Triton kernels on CUDA, and raises where no kernel applies. Under `torch.compile`,
    `torch.func`, tracing and forward-mode differentiation the plain path always runs.

    Args:
        setting: False, None or True.

    Example:
        >>> flow, x = sf.coupling_flow(2, layers=2), torch.randn(5, 2)
        >>> with sf.use_kernels(False):
        ...     plain = flow.log_prob(x)
        >>> torch.allclose(plain, flow.log_prob(x), atol=1e-4)
        True
    """
    token = _setting.set(setting)
    try:
        yield
    finally:
        _setting.reset(token)


def is_transformed() -> bool:
    """Whether PyTorch is recording or transforming operations, and so must see each of them."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
    )


@cache
def _can_compile() -> bool:
    """Coverage runs and debuggers switch Numba's compiler off."""
    return not importlib.import_module("numba").config.DISABLE_JIT


def should_fuse(value: Tensor, raw: Tensor) -> bool:
    # Tested first, because reading a context variable breaks a compiled graph.
    if is_transformed():
        return False
    setting = _setting.get()
    if setting is False:
        return False
    on_card = bool(setting) and value.is_cuda and value.device == raw.device
    if is_readable(value, on_card=on_card) and is_readable(raw, on_card=on_card):
        return value.numel() > 0 and raw.numel() > 0 and (on_card or _can_compile())
    if setting:
        raise ValueError(
            "the fused kernels need float32 tensors on the CPU or on one CUDA card, not "
            f"{value.dtype} on {value.device} with {raw.dtype} on {raw.device}"
        )
    return False


@cache
def _backend(on_card: bool) -> Any:
    # Imported on first use, since Numba takes half a second that the plain path need not pay.
    return importlib.import_module(f"smoothflow.kernels.{'triton' if on_card else 'cpu'}.families")


def apply_fused(
    members: tuple[Member, ...], plain: Plain, value: Tensor, raw: Tensor, inverse: bool
) -> tuple[Tensor, Tensor]:
    """Run `members` in one pass. `plain` computes the same, and serves for higher derivatives."""
    layout = plan(value.shape, raw.shape, raw.stride())
    if layout is None:
        whole = raw.expand(*torch.broadcast_shapes(value.shape, raw.shape[:-1]), -1)
        dense = whole.movedim(-1, 0).contiguous().movedim(0, -1)
        return apply_fused(members, plain, value, dense, inverse)
    results: tuple[Tensor, Tensor]
    try:
        if torch.is_grad_enabled() and (value.requires_grad or raw.requires_grad):
            results = _Fused.apply(value, raw, (members, plain, inverse, layout))
        else:
            results = _backend(raw.is_cuda).evaluate(members, inverse, layout, value, raw)
    except Unreadable:
        return plain(value, raw, inverse)
    return results


def fused_or_plain_gradients(
    fused: Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor | None]],
    plain: Callable[..., Any],
    inputs: Sequence[Tensor],
    gradients: Sequence[Tensor],
) -> Sequence[Tensor | None]:
    """A backward pass, by `fused(inputs, gradients)` where the kernels can serve.

    They cannot where autograd will differentiate the pass again, or hands over a tensor that they
    cannot read. The pass then goes through `plain(*inputs)`.
    """
    is_recorded = torch.is_grad_enabled()
    if not is_recorded:
        with suppress(Unreadable):
            return fused(inputs, gradients)
    with torch.enable_grad(), use_kernels(False):
        # Fresh aliases give partial derivatives, even where one input was computed from another.
        aliases = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(
            plain(*aliases), aliases, gradients, create_graph=is_recorded, allow_unused=True
        )


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, value: Tensor, raw: Tensor, call: Any) -> Any:
        members, _, inverse, layout = node.call = call
        node.save_for_backward(value, raw)
        return _backend(raw.is_cuda).evaluate(members, inverse, layout, value, raw)

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> Any:
        members, plain, inverse, _ = node.call

        def fused(inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Tensor]:
            value, raw = inputs
            # Planned again, since a hook on saved tensors may hand them back with other strides.
            layout = plan(value.shape, raw.shape, raw.stride())
            if layout is None:
                raise Unreadable
            backend = _backend(raw.is_cuda)
            found = backend.differentiate(members, inverse, layout, *inputs, *gradients)
            return list(map(laid_out_like, inputs, found))

        found = fused_or_plain_gradients(
            fused, lambda *pair: plain(*pair, inverse), node.saved_tensors, gradients
        )
        return *found, None
