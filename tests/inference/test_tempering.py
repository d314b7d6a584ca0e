import torch

from smoothflow.flows import Flow, GaussianMixture
from smoothflow.sampling.tempering import Tempering


def test_training_points_keep_a_tail_that_holds_next_to_nothing():
    generator, reference = (
        torch.Generator().manual_seed(0),
        Flow(GaussianMixture(1).double(), []),
    )
    tempering = Tempering.starting_from(reference)
    points = reference.sample(100_000, generator=generator)
    tempering.add(reference, points, reference.log_prob(points))

    def beyond(tail_share):
        x, weights = tempering.training_points(20_000, generator, tail_share)
        return float(weights @ (x[:, 0] > 3.09).double() / weights.sum())

    # Of the 23 units of log odds between the thinnest tails, 4.6 lie beyond the 99.9% quantile.
    assert beyond(0.0) < 0.002 and 0.18 < beyond(1.0) < 0.22
