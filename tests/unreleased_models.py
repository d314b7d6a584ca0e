"""Makers of models whose parts no released file holds yet.

A release moves each into saved_models.py, which writes its file.
"""

from inference_support import PRIOR, QUICK, log_likelihood
from support import perturbed
from table_support import crossed_gaps, fitted, houses, logins

import smoothflow as sf
from smoothflow.flows import GaussianMixture
from smoothflow.layers.shrinkage import Shrinkage


def classifier():
    table = houses(0, 100)
    return sf.FlowClassifier(max_steps=1).fit(table, table.index % 3)


def posterior():
    return sf.infer(log_likelihood, PRIOR, **QUICK)


def hierarchical_flow():
    return sf.Flow(GaussianMixture(3, 2), [Shrinkage(3, hubs=[1])])


MAKERS = {
    "posterior": posterior,
    "hierarchical_flow": hierarchical_flow,
    "posed-radial": lambda: perturbed(sf.radial_flow(2, smooth_centre=True)),
    "local-image": lambda: perturbed(sf.image_flow((2, 2, 3), design="local", hidden=2), 0.05),
    "houses": lambda: fitted(houses(0, 600)),
    "trends": lambda: fitted(houses(0, 200)[["built", "price"]], given=["built"]),
    "tilt": lambda: fitted(crossed_gaps(600, 0)[1]),
    "offsets": lambda: fitted(logins(200)),
    "summary": lambda: sf.coupling_flow(2, context=3, layers=1, bounds=[(0, 1), None]),
    "classifier": classifier,
    "detector": lambda: sf.FlowDetector(max_steps=0).fit(houses(0, 100)),
}
