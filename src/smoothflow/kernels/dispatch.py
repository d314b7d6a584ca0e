"""The choice between the fused kernels and plain PyTorch, and the kernels' place in autograd."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from smoothflow.kernels.layout import plan
from smoothflow.kernels.member import Member

Plain = Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor]]

_setting: ContextVar[bool | None] = ContextVar("use_kernels", default=None)


@contextmanager
def use_kernels(setting: bool | None) -> Iterator[None]:
    """Choose the back end within a `with` block.

    False is plain PyTorch. None, the default, uses the fused kernels for float32 on the CPU. True
    also uses the Triton kernels on CUDA, and raises where no kernel applies. Under `torch.compile`,
    `torch.func`, tracing and forward-mode differentiation the plain path always runs.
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


def is_readable(tensor: Tensor, *, on_card: bool = False) -> bool:
    """Whether the tensor's values are float32 numbers in ordinary memory, or in a CUDA card's."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.dtype == torch.float32
        and (tensor.is_cuda if on_card else tensor.is_cpu)
        and torch._C._has_storage(tensor)
        and not tensor.is_neg()
    )


def should_fuse(value: Tensor, raw: Tensor) -> bool:
    # Tested first, because reading a context variable breaks a compiled graph.
    if is_transformed():
        return False
    setting = _setting.get()
    if setting is False:
        return False
    on_card = bool(setting) and value.is_cuda and value.device == raw.device
    if is_readable(value, on_card=on_card) and is_readable(raw, on_card=on_card):
        return value.numel() > 0 and raw.numel() > 0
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
    if torch.is_grad_enabled() and (value.requires_grad or raw.requires_grad):
        results = _Fused.apply(value, raw, (members, plain, inverse, layout))
    else:
        results = _backend(raw.is_cuda).evaluate(members, inverse, layout, value, raw)
    return results


def plain_gradients(
    function: Callable[..., Any], inputs: tuple[Tensor, ...], gradients: tuple[Tensor, ...]
) -> tuple[Tensor | None, ...]:
    """A backward pass through the plain `function`, which autograd can differentiate again."""
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad(), use_kernels(False):
        # Fresh aliases give partial derivatives, even where one input was computed from another.
        aliases = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(
            function(*aliases), aliases, gradients, create_graph=is_recorded, allow_unused=True
        )


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, raw: Tensor, call: Any) -> Any:
        members, _, inverse, layout = context.call = call
        context.save_for_backward(value, raw)
        return _backend(raw.is_cuda).evaluate(members, inverse, layout, value, raw)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        members, plain, inverse, _ = context.call
        value, raw = context.saved_tensors
        # Planned again, since a hook on saved tensors may hand them back with other strides.
        layout = plan(value.shape, raw.shape, raw.stride())
        are_readable = all(is_readable(each, on_card=raw.is_cuda) for each in gradients)
        if torch.is_grad_enabled() or layout is None or not are_readable:
            found = plain_gradients(lambda *pair: plain(*pair, inverse), (value, raw), gradients)
        else:
            # Autograd sums each gradient over the axes that its input was broadcast along.
            found = _backend(raw.is_cuda).differentiate(
                members, inverse, layout, value, raw, *gradients
            )
        return *found, None
