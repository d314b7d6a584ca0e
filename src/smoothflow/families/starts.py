"""Raw parameters to start training from."""

import torch
from torch import Tensor

from smoothflow.families.base import Family
from smoothflow.families.chain import Chain
from smoothflow.families.stack import Stack


def narrow_identity(family: Family, raw_width: float) -> Tensor:
    """The identity map with every stack's members narrow, from where they find sharp peaks soon."""
    if isinstance(family, Chain):
        return torch.cat([narrow_identity(link, raw_width) for link in family.families])
    raw = torch.zeros(family.n_params)
    if isinstance(family, Stack):
        raw[1 :: family.member_params] = raw_width
    return raw
