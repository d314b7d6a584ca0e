"""The log density of cells, from the networks' heads."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smoothflow.families import Family
from smoothflow.tables.models.features import has_body
from smoothflow.tables.models.network import ColumnNetworks, Heads
from smoothflow.tables.models.tails import log_odds, log_odds_and_slope
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.relations import Implication, Linear, Relation, as_numeric
from smoothflow.tables.schema.states import BODY, GAP, LOG_RESERVE

# Narrower than this on the base's line, a cell's mass is its width times its density.
NARROW = 0.01
# No continuous value scores above a peak this sharp, in units of its forecast's deviation.
LOG_CEILING = math.log(1e5)
_LOGISTIC_DEVIATION = math.pi / math.sqrt(3)


class Encoded(NamedTuple):
    """Rows as the networks and the likelihood take them. Each part is (line, row).

    The lines of the others are fields for each column in turn. In `cells` they are the state, the
    log unit and the log floor; with relations also the log masses of keeping and of ignoring them,
    and the state and log unit of the cell's tie. In `bodies` they are the edges less the forecast,
    and the log width. `ends` cut the bodies to what is allowed, and `forbidden` marks states.
    """

    inputs: Tensor
    cells: Tensor
    bodies: Tensor
    ends: Tensor
    forbidden: Tensor


def to_base(family: Family, heads: Heads, x: Tensor) -> tuple[Tensor, Tensor]:
    """The base value and log slope of `x`, of shape (..., column, row)."""
    z, log_slope = family.forward((x - heads.shift) * heads.log_scale.exp(), heads.raw.mT)
    z = z * heads.base_scale
    z = z if heads.base_shift is None else z + heads.base_shift
    return z, log_slope + (heads.log_scale + heads.base_scale.log())


def _log_mass(low: Tensor, high: Tensor) -> Tensor:
    """log(σ(high) − σ(low)) as a product of three factors, which is accurate in both tails."""
    return (
        logsigmoid(high) + logsigmoid(-low) + torch.log(-torch.expm1((low - high).clamp(max=-1e-9)))
    )


def _log_density(z: Tensor, log_slope: Tensor) -> Tensor:
    return (log_slope + 2 * logsigmoid(z) - z).clamp(max=LOG_CEILING)


def _cuts_body(relation: Relation) -> bool:
    if isinstance(relation, Implication):
        return len(relation.least) > 0
    return isinstance(relation, Linear) and not relation.exact


class Likelihood:
    """Scores all the cells of encoded rows at once. Columns are counted from the first modelled."""

    def __init__(self, schema: Schema, network: ColumnNetworks) -> None:
        self.network, self.count = network, len(schema.modelled)
        columns, restrictions = schema.columns[schema.given :], schema.restrictions[schema.given :]
        self.bodies = [k for k, column in enumerate(columns) if has_body(column)]
        self.bounded = [k for k in self.bodies if any(map(_cuts_body, restrictions[k]))]
        self.determined_with_gaps = [
            k for k, own in enumerate(schema.formulas[schema.given :]) if own and own.gaps is None
        ]
        self.has_cells = any(as_numeric(columns[k]).has_cells for k in self.bodies)
        self.has_ties = bool(schema.ties)
        self.has_relations = self.has_ties or any(not r.determines for r in schema.relations)
        self.has_states = any(schema.possible_states(i).sum() > 1 for i in schema.modelled)
        self.has_states |= len(self.bodies) < self.count or self.has_relations
        # The lines of `forbidden`: each column's shared states, and then the wide groups.
        self.first_states = [network.shared * k for k in range(self.count)]
        self.state_lines = [network.shared * self.count]
        for group, bias in zip(network.groups, network.wide_biases, strict=True):
            for place, k in enumerate(group):
                self.first_states[k] = sum(self.state_lines) + place * bias.shape[1]
            self.state_lines.append(bias.numel())

    def _index(self, positions: list[int]) -> Tensor:
        return torch.tensor(positions, dtype=torch.long, device=self.network.device)

    def __call__(self, rows: Encoded, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each cell's log density (column, row), and the base values of the bodies' edges."""
        features = self.network.expand(rows.inputs) if features is None else features
        bodies = None if len(self.bodies) == self.count else self._index(self.bodies)
        heads, logits = self.network(features, bodies)
        state, log_unit, log_floor, *related = rows.cells.unflatten(0, (-1, self.count))
        in_body, edges = state == BODY, rows.bodies
        own = log_unit
        if self.bodies:
            body, edges = self._log_body(heads, rows.bodies.unflatten(0, (3, -1)))
            body = body if bodies is None else torch.zeros_like(own).index_copy(0, bodies, body)
            own = own + torch.where(in_body, body, 0.0)
        if not self.has_relations:
            if self.has_states:
                own = own + self._log_states(logits, state[:, None].long(), None)[:, 0]
            if self.determined_with_gaps:
                log_floor = self._with_presence(log_floor, logits, state)
            return torch.logaddexp(own, log_floor), edges

        log_kept, log_excepted, tie, log_tie_unit = related
        states = torch.stack([state, tie], 1).long()
        log_state, log_tie, log_allowed = self._log_states(logits, states, rows.forbidden).unbind(1)
        kept = own = own + log_state
        if self.bounded:
            places = self._index([self.bodies.index(k) for k in self.bounded])
            cut = heads.map(lambda part: part.index_select(0, places))
            ends = to_base(self.network.family, cut, rows.ends.unflatten(0, (2, -1)))[0]
            log_share = torch.zeros_like(own).index_copy(
                0, self._index(self.bounded), _log_mass(*log_odds(ends, cut.bend))
            )
            kept = own - torch.where(in_body, log_share, 0.0)
        if self.has_ties:
            kept = torch.logaddexp(kept, log_tie + log_tie_unit)
        if self.determined_with_gaps:
            log_rescaled = torch.logaddexp(log_kept - log_allowed, log_excepted)
            log_floor = self._with_presence(log_floor, logits, state, log_rescaled)
        others = torch.logaddexp(own + log_excepted, log_floor)
        return torch.logaddexp(kept - log_allowed + log_kept, others), edges

    def _with_presence(
        self, log_floor: Tensor, logits: list[Tensor], state: Tensor, shift: Tensor | None = None
    ) -> Tensor:
        """Determined cells' scores, with the log chance that each is a gap, or is not, as it is."""
        added = []
        for k in self.determined_with_gaps:
            group, place = self.network.logit_place(k)
            shares = logits[group][place].log_softmax(0)
            present = torch.cat([shares[:GAP], shares[GAP + 1 :]]).logsumexp(0)
            own = torch.where(state[k] == GAP, shares[GAP], present)
            added.append((own if shift is None else own + shift[k]).clamp(min=LOG_RESERVE))
        return log_floor.index_add(0, self._index(self.determined_with_gaps), torch.stack(added))

    def _log_body(self, heads: Heads, fields: Tensor) -> tuple[Tensor, Tensor]:
        """The log mass of each cell, or the log density of each point, and the base values."""
        z, log_slopes = to_base(self.network.family, heads, fields[: 1 + self.has_cells])
        odds, log_bends = log_odds_and_slope(z, heads.bend)
        log_slopes = log_slopes + log_bends
        if not self.has_cells:
            return _log_density(odds[0], log_slopes[0]) + fields[2], z
        (low, high), log_slope = odds, log_slopes.mean(0)
        with torch.no_grad():
            reach = torch.maximum(high - low, log_slope.exp() * (fields[1] - fields[0]))
        narrow = _log_density((low + high) / 2, log_slope) + fields[2]
        return torch.where(reach < NARROW, narrow, _log_mass(low, high)), z

    def _log_states(self, logits: list[Tensor], states: Tensor, forbidden: Tensor | None) -> Tensor:
        """The log probabilities of `states` (column, field, row), and then of all allowed ones."""
        groups = [None, *map(self._index, self.network.groups)]
        masks = [None] * len(groups) if forbidden is None else forbidden.split(self.state_lines)
        result = states
        for group, own, mask in zip(groups, logits, masks, strict=True):
            log_shares = own.log_softmax(1)
            chosen = states.clamp(max=own.shape[1] - 1) if group is None else states[group]
            found = log_shares.gather(1, chosen)
            if mask is not None:
                allowed = (own.softmax(1) * ~mask.unflatten(0, own.shape[:2])).sum(1, True)
                found = torch.cat([found, allowed.clamp(min=1e-30).log()], 1)
            result = found if group is None else result.index_copy(0, group, found)
        return result

    def residuals(self, edges: Tensor) -> Tensor:
        """How many standard deviations off each body's cell lies, from its edges' base values."""
        low, high = edges[0], edges[-1]
        # An outermost cell runs on for ever, and stands for a value near its inner edge.
        centre = torch.where(low < -1e4, (high - 1).clamp(max=0), (low + high) / 2)
        return torch.where(high > 1e4, (low + 1).clamp(min=0), centre) / _LOGISTIC_DEVIATION
