"""Makers of models whose parts no released file holds yet.

A release moves each into saved_models.py, which writes its file.
"""

from table_support import fitted, houses

import smoothflow as sf


def classifier():
    table = houses(0, 100)
    return sf.FlowClassifier(max_steps=1).fit(table, table.index % 3)


MAKERS = {"houses": lambda: fitted(houses(0, 600)), "classifier": classifier}
