"""A base for the plain records that a model file holds."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def no_values() -> Array:
    return np.zeros(0)


@dataclass(kw_only=True, eq=False)
class Part:
    """A dataclass whose fields are the arguments that rebuild it."""

    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
