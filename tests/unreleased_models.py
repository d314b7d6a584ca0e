"""Makers of models whose parts no released file holds yet.

A release moves each into saved_models.py, which writes its file.
"""

from table_support import crossed_gaps, fitted, houses, logins

import smoothflow as sf


def classifier():
    table = houses(0, 100)
    return sf.FlowClassifier(max_steps=1).fit(table, table.index % 3)


MAKERS = {
    "houses": lambda: fitted(houses(0, 600)),
    "trends": lambda: fitted(houses(0, 200)[["built", "price"]], given=["built"]),
    "tilt": lambda: fitted(crossed_gaps(600, 0)[1]),
    "offsets": lambda: fitted(logins(200)),
    "classifier": classifier,
    "detector": lambda: sf.FlowDetector(max_steps=0).fit(houses(0, 100)),
}
