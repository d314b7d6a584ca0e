"""Makers of models whose parts no released file holds yet.

A release moves each into saved_models.py, which writes its file.
"""

from table_support import fitted, houses

MAKERS = {"houses": lambda: fitted(houses(0, 600))}
