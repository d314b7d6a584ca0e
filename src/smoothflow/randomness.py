"""Seeds that hold beside other threads, and leave the caller's random state alone.

PyTorch's default generator belongs to the whole process, so seeded code here draws from a private
one. Only a user's code that runs during a fit, such as `nn.Dropout`, needs the default seeded.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_current: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)
_DRAWS = {
    getattr(owner, name)
    for owner, names in (
        (torch, "rand randn randint randperm rand_like randn_like randint_like"),
        (torch, "normal bernoulli multinomial poisson"),
        (Tensor, "uniform_ normal_ random_ bernoulli_ exponential_ log_normal_ cauchy_"),
        (nn.init, "uniform_ normal_ kaiming_uniform_"),
    )
    for name in names.split()
}


def make_generator(seed: int | None, device: torch.device | str = "cpu") -> torch.Generator:
    """A private generator, started from `seed` or else from one draw of the default generator."""
    if seed is None:
        seed = int(torch.randint(2**62, ()))
    return torch.Generator(device).manual_seed(int(seed))


def empty_for(generator: torch.Generator | None, shape: Sequence[int], like: Tensor) -> Tensor:
    """Room for draws, on the generator's device: it can fill no other. Move them `.to(like)`."""
    return like.new_empty(shape, device=like.device if generator is None else generator.device)


def current_generator() -> torch.Generator | None:
    """What built-in modules draw from within a seeded fit. None stands for PyTorch's default."""
    return _current.get()


class _PrivateDraws(TorchFunctionMode):
    """Hands this thread's draws a generator, so that even `nn.Linear` starts from our seed."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _DRAWS and kwargs.get("generator") is None:
            tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
            device = kwargs.get("device") or (tensors[0].device if tensors else None)
            device = torch.device(device or torch.get_default_device())
            if device not in self.generators and device.type != "meta":
                self.generators[device] = make_generator(self.seed, device)
            kwargs = kwargs | {"generator": self.generators.get(device)}
        return function(*args, **kwargs)


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Build modules, users' too, with starting weights that follow from `seed`.

    Without a seed the default generator runs on, so `torch.manual_seed` works as it does for any
    module. Every PyTorch call inside costs a little more, so this is not for a training loop.
    """
    with ExitStack() as stack:
        if seed is not None:
            stack.enter_context(_PrivateDraws(seed))
        yield


class _DefaultGenerators:
    """Lends out the default generators, and restores them once the last borrower has finished."""

    def __init__(self) -> None:
        self.lock, self.borrowers, self.restore = threading.Lock(), 0, ExitStack()

    @contextmanager
    def seeded(self, seed: int, device: torch.device) -> Iterator[None]:
        cards = [device] if device.type == "cuda" else []
        with self.lock:
            if not self.borrowers:
                self.restore.enter_context(torch.random.fork_rng(devices=cards))
            self.borrowers += 1
            torch.default_generator.manual_seed(seed)
            for card in cards:
                torch.cuda.default_generators[card.index].manual_seed(seed)
        try:
            yield
        finally:
            with self.lock:
                self.borrowers -= 1
                if not self.borrowers:
                    self.restore.close()


_defaults = _DefaultGenerators()


@contextmanager
def seeded_run(seed: int | None, device: torch.device, *, users_code: bool) -> Iterator[None]:
    """Run a fit from `seed`. With `users_code`, the default generators are seeded as well."""
    with ExitStack() as stack:
        if seed is not None:
            stack.callback(_current.reset, _current.set(make_generator(seed)))
        if seed is not None and users_code:
            stack.enter_context(_defaults.seeded(int(seed), device))
        yield
