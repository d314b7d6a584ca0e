"""The processes that train one model together under torchrun. Otherwise there is just one."""

import atexit
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed, nn

from smoothflow.atomic import PathLike

Value = TypeVar("Value")


class ProcessGroup(NamedTuple):
    """This process's place. Every process must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    def agree(self, value: Value) -> Value:
        """The first process's value."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def mean(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        # A group that the user started with NCCL alone cannot send from the CPU.
        device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
        totals = torch.tensor(numbers, dtype=torch.float64, device=device)
        distributed.all_reduce(totals)
        return [total / self.size for total in totals.tolist()]

    def share(self, batch: Tensor) -> Tensor:
        """This process's rows of a batch that all processes hold."""
        return batch[self.rank :: self.size]

    def common_seed(self, seed: int | None, checkpoint: PathLike | None = None) -> int | None:
        """A seed that gives every process, and a run that resumes, the same split of the rows."""
        if seed is None and checkpoint is not None:
            return 0
        if seed is None and self.size > 1:
            seed = int(torch.randint(2**31, ()))
        return self.agree(seed)

    def require_same_rows(self, count: int) -> None:
        if self.mean(count != self.agree(count))[0]:
            raise ValueError("every process must pass the same rows; each then takes its share")

    def averaging(
        self, module: nn.Module, loss: Callable[[float], Tensor]
    ) -> Callable[[float], Tensor]:
        """`loss`, with gradients averaged over the group. All get the first process's weights."""
        if self.size == 1:
            return loss
        # Stages freeze some parameters, and a step that fails reaches none of them.
        return nn.parallel.DistributedDataParallel(_Loss(module, loss), find_unused_parameters=True)


class _Loss(nn.Module):
    def __init__(self, module: nn.Module, loss: Callable[[float], Tensor]) -> None:
        super().__init__()
        self.module, self.loss = module, loss
        # Without a parameter that goes unused, PyTorch warns that the search for one was needless.
        self.unused = nn.Parameter(next(module.parameters()).new_zeros(1))

    def forward(self, progress: float) -> Tensor:
        loss = self.loss(progress)
        if loss.requires_grad:
            return loss
        # Every process must join the backward pass, or the others would wait for it.
        return loss + 0 * self.unused.sum()


def current_processes() -> ProcessGroup:
    """The group that torchrun started. SMOOTHFLOW_DISTRIBUTED=0 leaves each process to itself."""
    if not distributed.is_available() or os.environ.get("SMOOTHFLOW_DISTRIBUTED") == "0":
        return ProcessGroup()
    if not distributed.is_initialized():
        if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
            return ProcessGroup()
        has_cards = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_cards else "gloo")
        atexit.register(_leave)
    return ProcessGroup(distributed.get_rank(), distributed.get_world_size())


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def unwrapped(flow: Any) -> Any:
    """A flow without the DistributedDataParallel that a user may have put round it."""
    return flow.module if isinstance(flow, nn.parallel.DistributedDataParallel) else flow
