"""The families' mathematics fused, behind one dispatch."""

from smoothflow.kernels.dispatch import Member, apply_fused, should_fuse, use_kernels

__all__ = ["Member", "apply_fused", "should_fuse", "use_kernels"]
