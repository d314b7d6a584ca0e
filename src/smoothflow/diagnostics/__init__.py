"""Checks of a fitted model against data. They return plain numbers and draw nothing."""
