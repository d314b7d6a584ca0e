"""Compiled loops for the CPU: the families, the radial geometry and the optimiser's update."""
