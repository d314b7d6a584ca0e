"""The families and their derivatives, written once on lanes whose arithmetic emits code."""
