"""Exact answers from an approximate flow: importance weights, Metropolis chains, error bars."""

from smoothflow.sampling.chains import Chains, metropolis
from smoothflow.sampling.coverage import Coverage, check_coverage
from smoothflow.sampling.estimates import Estimate, SamplingWarning
from smoothflow.sampling.importance import ImportanceSample, importance_sample

__all__ = [
    "Chains",
    "Coverage",
    "Estimate",
    "ImportanceSample",
    "SamplingWarning",
    "check_coverage",
    "importance_sample",
    "metropolis",
]
