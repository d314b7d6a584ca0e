from typing import NamedTuple
class Member(NamedTuple):
    kind: str
    n_params: int
    offset: float = 0.0
def should_fuse(*a): return False
apply_fused = use_kernels = None
def is_transformed(): return False
