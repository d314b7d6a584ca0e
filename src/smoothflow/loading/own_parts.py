"""The user's modules and families, which `load(into=...)` takes from the model that it is given."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

from torch import nn

from smoothflow.layers.networks import factory_of
from smoothflow.messages import notify
from smoothflow.storage import Description, ModelFileError


class Graft(NamedTuple):
    """A built-in part inside a user's module: the one that it has, and the file's."""

    holder: Any
    name: str
    present: Any
    saved: Any


class OwnParts:
    """Hands out the user's parts of `source`, in order, for each argument that they serve as.

    With `remake_networks`, a network gives way to the factory that made it. A layer then calls
    that with the file's sizes, which differ from `source`'s if a default has changed since.
    """

    def __init__(self, source: Any, *, remake_networks: bool = False) -> None:
        self.offered = [] if source is None else Description(source).own_parts
        self.has_source, self.remake_networks = source is not None, remake_networks
        self.taken: Counter[str] = Counter()
        self.grafts: list[Graft] = []

    def take(self, class_name: str, role: str) -> Any:
        if not self.has_source:
            raise ModelFileError(
                f"holds your own {class_name}: build the flow again and call load(path, into=flow)"
            )
        # Users may rename their classes, so the name only counts where the role finds nothing.
        choices = [part for served, part in self.offered if served == role] or [
            part for _, part in self.offered if type(part).__qualname__ == class_name
        ]
        self.taken[role] += 1
        if not choices or not (self.taken[role] <= len(choices) or self._serves_again(choices[-1])):
            raise ModelFileError(
                "holds a model that is built differently from `into`, which lacks your "
                f"{class_name}"
            )
        part = choices[min(self.taken[role], len(choices)) - 1]
        if (offered := type(part).__qualname__).split(".")[-1] != class_name.split(".")[-1]:
            notify(
                f"the file was saved with your {class_name}, and `into` has a {offered} in its "
                "place: the answers are right only if that is the same code",
                kind=RuntimeWarning,
            )
        return part

    def _serves_again(self, part: Any) -> bool:
        return not isinstance(part, nn.Module) or factory_of(part) is not None

    def network_or_factory(self, network: Any) -> Any:
        """What a layer gets as its `network`, which is one module or a list of them."""
        modules = network if isinstance(network, list) else [network]
        factories = [factory_of(each) for each in modules if isinstance(each, nn.Module)]
        factory = next(filter(None, factories), None)
        if factory is None:
            return network
        # One module must not stand for two of the file's, which have weights of their own.
        is_spent = self.taken["network"] > sum(role == "network" for role, _ in self.offered)
        return factory if self.remake_networks or is_spent else network

    def plan_graft(self, part: Any, path: str, saved: Any) -> None:
        *way, name = path.split(".")
        try:
            holder = reduce(lambda module, child: module._modules[child], way, part)
            present = (vars(holder) | holder._modules)[name]
        except (AttributeError, KeyError):
            raise ModelFileError(
                f"holds a model that is built differently from `into`, which lacks {path!r}"
            ) from None
        self.grafts.append(Graft(holder, name, present, saved))

    @contextmanager
    def grafted(self) -> Iterator[None]:
        """Put the file's built-in parts into the user's modules, and take them out on an error."""
        for graft in self.grafts:
            setattr(graft.holder, graft.name, graft.saved)
        try:
            yield
        except BaseException:
            for graft in self.grafts:
                setattr(graft.holder, graft.name, graft.present)
            raise
