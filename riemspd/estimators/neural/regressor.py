"""A network as a scikit-learn regressor."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd.estimators.domains import DomainRegressor
from riemspd.estimators.neural.base import NetworkEstimator
from riemspd.estimators.neural.loop import RegressorNet
from riemspd.estimators.targets import read_targets, read_weights

_FAR = 1e3  # standard deviations from zero, beyond which single precision would blur the targets


class SPDRegressor(NetworkEstimator, DomainRegressor):
    """Train a network on the squared error of one or several targets, each over its variance.

    y is ``(trials,)`` or ``(trials, outputs)``, in any unit, and ``module_`` answers in that unit.
    The arguments, inputs and attributes are those of :class:`SPDClassifier`, without the classes.

    Attributes:
        offset_: what :meth:`predict` adds to the answers of ``module_``. It is zero, but for a
            target whose mean is over 1,000 standard deviations, where it is that mean.

    >>> import torch
    >>> power = torch.linspace(1, 3, 40)
    >>> X = torch.randn(40, 3, 500) * power.exp()[:, None, None]
    >>> SPDRegressor("SPDNet", verbose=False).fit(X, power).score(X, power) > 0.95
    True
    """

    _net = RegressorNet

    def predict(self, X: Any, *, domains: Any = None) -> NDArray:
        """The predicted targets, shaped as y was."""
        outputs = self._apply(X, domains)
        outputs = outputs + self.offset_ if self.offset_.any() else outputs
        return outputs.reshape(len(outputs), *self.target_shape_).numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read_targets(
        self, y: Any, sample_weight: Any, n_trials: int
    ) -> tuple[Tensor, Tensor, int]:
        targets = read_targets(y, n_trials)
        self.target_shape_ = tuple(targets.shape[1:])
        targets, weights = targets.reshape(n_trials, -1), read_weights(sample_weight, n_trials)
        if not (self._options.get("warm_start") and hasattr(self, "offset_")):
            spread, mean = torch.std_mean(targets[weights > 0], 0, correction=0)
            self.offset_ = mean.where((mean.abs() > _FAR * spread) & (spread > 0), 0)
        return targets - self.offset_, weights, targets.shape[1]
