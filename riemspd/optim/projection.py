"""Putting weights back on their manifolds."""

from typing import Any, TypeVar

import geoopt
import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def project_(module: Module) -> Module:
    """Move each manifold parameter to the nearest point of its manifold, and return the module.

    An average of orthonormal weights is not orthonormal, so call this on an SWA or EMA model
    before using it. If a parameter cannot be projected, none is changed.

    >>> from riemspd.manifolds import Stiefel
    >>> model = nn.ParameterList([geoopt.ManifoldParameter(0.9 * torch.eye(2), Stiefel())])
    >>> project_(model)[0].detach().diagonal()
    tensor([1., 1.])
    """
    with torch.no_grad():
        projected = []
        for name, param in module.named_parameters():
            if isinstance(param, geoopt.ManifoldTensor):
                try:
                    projected.append((param, param.manifold.projx(param)))
                except (ValueError, RuntimeError) as error:
                    raise ValueError(f"Cannot project parameter {name!r}: {error}") from error
        for param, point in projected:
            param.copy_(point)
    return module


class ProjectAverages:
    """A first base for a ``LightningModule``, with which Lightning's weight averaging works.

    ``StochasticWeightAveraging`` and ``EMAWeightAveraging`` put averaged weights into the module
    before an epoch or at the end of training. These hooks follow theirs and call
    :func:`project_`, so if you override one, call ``super()``.
    """

    def _project(self: Any) -> None:
        project_(self)

    on_train_epoch_start = on_validation_epoch_start = on_train_end = _project
    on_test_start = on_predict_start = _project  # after loading a checkpoint of averages
