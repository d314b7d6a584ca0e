"""Flows, their base distributions and the builders for vectors."""

from smoothflow.flows.bases import Normal, StudentT
from smoothflow.flows.builders import autoregressive_flow, coupling_flow
from smoothflow.flows.flow import Flow
from smoothflow.flows.mixture import GaussianMixture
from smoothflow.flows.radial import radial_flow

__all__ = [
    "Flow",
    "GaussianMixture",
    "Normal",
    "StudentT",
    "autoregressive_flow",
    "coupling_flow",
    "radial_flow",
]
