"""Whole networks on the CPU, as scripts of operations on blocks of rows."""
