"""The families' mathematics fused, behind one dispatch."""

from smoothflow.kernels.dispatch import apply_fused, should_fuse, use_kernels
from smoothflow.kernels.member import Member

__all__ = ["Member", "apply_fused", "should_fuse", "use_kernels"]
