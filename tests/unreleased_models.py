"""Makers of models whose parts no released file holds yet.

A release moves each into saved_models.py, which writes its file.
"""

MAKERS = {}
