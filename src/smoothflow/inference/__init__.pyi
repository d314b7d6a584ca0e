from .entry import infer as infer
from .posterior import Posterior as Posterior
from .priors import LKJCholesky as LKJCholesky
from .priors import Ordered as Ordered
from .priors import Periodic as Periodic
