"""The families on a CUDA card."""
