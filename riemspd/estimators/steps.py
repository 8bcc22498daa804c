"""What a step of a pipeline provides besides its arithmetic: names, containers and devices."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from riemspd.estimators.cleaning import already_warned
from riemspd.estimators.domains import accompanied


class Step(TransformerMixin):
    """A transformer that names its ``n_features_out_`` outputs, as ``set_output`` needs."""

    n_features_out_: int

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """The class's name in lower case, numbered, for each entry along the output's axis 1."""
        check_is_fitted(self, "n_features_out_")
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self.n_features_out_)], dtype=object)


class RelayStep(Step):
    """A step that takes no domains, but transforms MOABB's target trials for those that do."""

    __metadata_request__fit = {"X_target_unlabeled": True}

    def fit_transform(self, X: Any, y: Any = None, *, X_target_unlabeled: Any = None) -> Any:
        """``fit``, then ``transform``."""
        self.fit(X, y)
        with already_warned():
            output = self.transform(X)
        return accompanied(output, X, X_target_unlabeled, self.transform)


class StackStep(Step, auto_wrap_output_keys=None):
    """A step that gives signals or matrices."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(auto_wrap_output_keys=None, **options)  # type: ignore[call-arg]

    def set_output(self, *, transform: Any = None) -> Self:
        """Do nothing: no table holds three dimensions, so the output stays an array."""
        return self


def on_device(x: Tensor, device: Any) -> Tensor:
    """x on ``device``, unless that is None, in single precision if the device has no other."""
    if device is None:
        return x
    if torch.device(device).type == "mps":
        x = x.to(torch.complex64 if x.is_complex() else torch.float32)
    return x.to(device)
