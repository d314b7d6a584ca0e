"""Newton steps for a `Tilt`, towards its likeliest weights or round them."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from smoothflow.tables.models.column_model import ColumnModel, chunks
from smoothflow.tables.models.features import INDICATOR, PLAIN
from smoothflow.tables.models.likelihood import Encoded
from smoothflow.tables.models.network import NEVER, ColumnNetworks
from smoothflow.tables.models.tails import information
from smoothflow.tables.models.tilts import Tilt
from smoothflow.tables.schema.states import BODY, GAP

# The prior variances of the shift that comes from the hidden layer, from one linear feature, and
# from all of those. The shift has the last number times as much of each as the log stretch.
_HIDDEN_VARIANCE, _LINEAR_VARIANCE, _ALL_LINEAR_VARIANCE = 0.35, 4.0, 8.0
_CONSTANT_VARIANCE, _STRETCH_RATIO = 4.0, 4
_MOST_LINEAR_FEATURES = 256
# A column with more states gets only a constant for each.
_MOST_REGRESSED_STATES = 32
# A full step would overshoot wherever the information is underrated by half.
_STEP = 0.7
_ROWS_PER_PASS = 2048


def no_tilt(network: ColumnNetworks) -> Tilt:
    """A tilt that changes nothing, with the columns' latent values and states as its features."""
    shapes = network.listed[:, 1]
    # A column's second plain feature is the first less its forecast, and so adds nothing.
    values = np.flatnonzero(shapes == PLAIN)[::2]
    linear = np.sort(np.r_[values, np.flatnonzero(shapes == INDICATOR)][:_MOST_LINEAR_FEATURES])
    sizes = [(len(network.sizes), 2 + network.shared), *(b.shape for b in network.wide_biases)]
    count = network.width + len(linear) + 1
    weights = [torch.zeros(*size, count, dtype=torch.float32) for size in sizes]
    return Tilt(linear=linear.tolist(), weights=weights)


class _Regression:
    """One output of one column: `weights` is a view of the tilt's, of which it moves the `used`."""

    def __init__(self, place: tuple[int, int, int], used: Tensor) -> None:
        self.place, self.used = place, used
        self.information = torch.zeros(len(used), len(used), dtype=torch.float64)

    def of(self, tensors: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
        group, column, output = self.place
        return tensors[group][column, output]


class TiltFit:
    """Fits the tilt of a model for filling, in place, to the cells that `counted` marks.

    `counted` has shape (modelled column, row). The tilt as it was is worth `earlier` times as many
    rows again. Only the `columns`, counted from the first modelled, are tilted.
    """

    def __init__(
        self, model: ColumnModel, counted: Tensor, columns: list[int], earlier: float
    ) -> None:
        assert model.network.tilt is not None
        self.model, self.tilt, self.counted = model, model.network.tilt, counted
        self.columns, self.earlier = columns, earlier
        self.start = [weights.clone() for weights in self.tilt.weights]
        self.systems: list[tuple[_Regression, Tensor, Tensor]] = []

    def _parts(self, rows: Encoded) -> Iterator[tuple[Encoded, Tensor]]:
        for part in chunks(self.counted.shape[1], _ROWS_PER_PASS):
            yield Encoded._make(lines[:, part] for lines in rows), self.counted[:, part]

    def _regressions(self, column: int) -> dict[int, _Regression]:
        """By state; the shift and the stretch count as states −2 and −1."""
        network, schema = self.model.network, self.model.schema
        seen = sum(line < network.reach[column] for line in self.tilt.linear)
        last = network.width + len(self.tilt.linear)
        used = torch.tensor([*range((network.width + seen) * bool(network.reach[column])), last])
        found = {}
        if column in self.model.likelihood.bodies:
            found = {output - 2: _Regression((0, column, output), used) for output in (0, 1)}
        states = np.flatnonzero(schema.possible_states(schema.given + column)).tolist()
        states = [state for state in states if state != GAP]
        group, place = network.logit_place(column)
        for state in states if len(states) > 1 else ():
            own = used if len(states) <= _MOST_REGRESSED_STATES else used[-1:]
            found[state] = _Regression((group, place, state + 2 * (group == 0)), own)
        return found

    @torch.no_grad()
    def measure(self, rows: Encoded) -> None:
        """Work out what the rows tell of each weight, and each weight's prior."""
        network, count = self.model.network, len(self.model.schema.modelled)
        regressions = {column: self._regressions(column) for column in self.columns}
        spreads = torch.zeros(count, dtype=torch.float64)
        for part, counted in self._parts(rows):
            features = network.expand(part.inputs)
            heads, logits = network(features, None)
            hidden = network.hidden_layers(features).cpu()
            spreads += hidden.var(2, correction=0).sum(1) * counted.shape[1]
            state, log_unit = part.cells.unflatten(0, (-1, count))[:2].cpu()
            stretch = (heads.base_scale / network.base_scale).cpu()
            of_shift, of_stretch = information(heads.bend.cpu())
            for column, own in regressions.items():
                group, place = network.logit_place(column)
                shares = logits[group][place].softmax(0).cpu()
                is_told = counted[column].cpu() & (log_unit[column] > NEVER / 2)
                is_told &= state[column] != GAP
                in_body = (is_told & (state[column] == BODY)).float()
                regressors = self.tilt.regressors(features.cpu(), hidden[column])
                for key, regression in own.items():
                    if key >= 0:
                        # Doubled, since the rivals' logits move the other way in the same step.
                        worth = is_told * 2 * shares[key] * (1 - shares[key])
                    elif key == -1:
                        worth = in_body * of_stretch[column]
                    else:
                        worth = in_body * of_shift[column] * stretch[column] ** 2
                    used = regressors[regression.used]
                    regression.information += (used * worth) @ used.T
        self.systems = []
        for column, own in regressions.items():
            for key, regression in own.items():
                prior = self._prior(len(regression.used), spreads[column] / self.counted.shape[1])
                prior = prior * (_STRETCH_RATIO if key == -1 else 1)
                # Round-off in float32 must not outweigh the prior.
                jitter = 1e-5 * regression.information.diagonal()
                total = (1 + self.earlier) * (regression.information + jitter.diag()) + prior.diag()
                self.systems.append((regression, prior, torch.linalg.cholesky(total)))

    def _prior(self, size: int, hidden_variance: Tensor) -> Tensor:
        """The precisions of a regression's weights."""
        width = self.model.network.width
        precisions = torch.full((size,), 1 / _CONSTANT_VARIANCE, dtype=torch.float64)
        if size > 1:
            precisions[:width] = hidden_variance / _HIDDEN_VARIANCE + 1
            precisions[width:-1] = max(1 / _LINEAR_VARIANCE, (size - width) / _ALL_LINEAR_VARIANCE)
        return precisions

    def _gradients(self, rows: Encoded) -> list[Tensor]:
        weights = self.tilt.weights
        self.tilt.weights = live = [each.detach().requires_grad_() for each in weights]
        try:
            with torch.enable_grad():
                for part, counted in self._parts(rows):
                    total = (self.model.likelihood(part)[0] * counted).sum()
                    if total.requires_grad:
                        total.backward()
        finally:
            self.tilt.weights = weights
        return [torch.zeros_like(each) if each.grad is None else each.grad for each in live]

    @torch.no_grad()
    def step(self, rows: Encoded, random: np.random.Generator | None) -> None:
        """Move towards the likeliest weights. With `random`, the steps sample their posterior."""
        gradients = self._gradients(rows)
        for regression, prior, root in self.systems:
            weights, used = regression.of(self.tilt.weights), regression.used
            now, start = weights[used].double(), regression.of(self.start)[used].double()
            pull = regression.of(gradients)[used].double() - prior * now
            pull -= self.earlier * regression.information @ (now - start)
            white = _STEP * torch.linalg.solve_triangular(root, pull[:, None], upper=False)
            if random is not None:
                noise = torch.from_numpy(random.standard_normal(white.shape))
                white += math.sqrt(_STEP * (2 - _STEP)) * noise
            move = torch.linalg.solve_triangular(root.T, white, upper=True)[:, 0]
            weights[used] = (now + move).float()
