"""isokern's distributions for Pyro, whose models need a mixin that torch's classes lack."""

from __future__ import annotations

import pyro.distributions

from .torch import mvn

__all__ = ["MultivariateNormal"]


class MultivariateNormal(mvn.MultivariateNormal, pyro.distributions.MultivariateNormal):
    """`pyro.distributions.MultivariateNormal`, computed as `isokern.torch.MultivariateNormal`."""
