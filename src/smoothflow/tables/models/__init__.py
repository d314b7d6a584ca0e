"""The densities of a table: per column, per row, and the Gaussian that they are compared with."""
