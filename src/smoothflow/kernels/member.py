"""How a family describes itself to the kernels."""

from typing import NamedTuple


class Member(NamedTuple):
    """One scalar map of a fused chain, which takes the next `n_params` raw parameters."""

    kind: str
    n_params: int
    constant: float = 0.0
    """A stack member's fixed offset to its centre, or a spline's bound."""
