"""What the models have in common."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import linalg
from riemspd.nn.inputs import as_matrices, check_sizes, looks_like_matrices
from riemspd.nn.matrix.regularize import positive_size
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.scale import Scale
from riemspd.signal import series

InputType = Literal["raw", "cov"]


class Model(ManifoldModule):
    """A classifier whose forward pass is ``head(prepare(x))``.

    :meth:`prepare` has no learned parameter, so a training loop may call it once for a data set.
    ``torch.compile`` calls a model as it is: its checks and kernels would cut it into tiny graphs.
    """

    def __init__(
        self,
        n_chans: int,
        n_outputs: int,
        scale: float | Literal["auto"],
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        check_sizes(n_chans=n_chans, n_outputs=n_outputs)
        self.n_chans, self.n_outputs = n_chans, n_outputs
        self.scale = Scale(scale, device, dtype)

    def prepare(self, x: Tensor) -> Tensor:
        """Check the input, remove its unit, and do all the work that learns nothing."""
        raise NotImplementedError

    def head(self, z: Tensor) -> Tensor:
        """Logits ``(trials, n_outputs)`` from the output of :meth:`prepare`."""
        raise NotImplementedError

    @linalg.uncompiled
    def forward(self, x: Tensor) -> Tensor:
        with self.scale.tentative():
            return self.head(self.prepare(x))

    def _signals(self, x: Tensor, min_samples: int) -> Tensor:
        """What :meth:`prepare` is for a model that learns filters: centred signals with no unit."""
        x = series.as_trials(x, self.n_chans, min_samples)
        _refuse_matrices(x, "This model learns filters, so it cannot start from covariances.")
        return self.scale.centered(x)


def check_input_type(input_type: str) -> None:
    """Raise unless ``input_type`` is known."""
    if input_type not in ("raw", "cov"):
        raise ValueError(f'input_type must be "raw" or "cov", got {input_type!r}.')


def as_input(x: Tensor, n_chans: int, input_type: InputType) -> Tensor:
    """Return ``x`` as signals or as covariances, or say what was expected."""
    x = linalg.as_tensor(x)
    if input_type == "cov":
        return as_matrices(x, n_chans, name='x, with input_type="cov",')
    if x.ndim < 2 or x.shape[-2] != n_chans:
        raise ValueError(f"Expected x shaped (trials, {n_chans}, samples), got {tuple(x.shape)}.")
    _refuse_matrices(x, 'For covariances, build the model with input_type="cov".')
    return x


def _refuse_matrices(x: Tensor, remedy: str) -> None:
    if x.numel() and not x.is_meta and looks_like_matrices(x):
        raise ValueError(
            f"Expected signals shaped (trials, {x.shape[-2]}, samples), but x holds symmetric "
            f"matrices. {remedy}"
        )


def refuse_flat(x: Tensor) -> Tensor:
    """Centred signals, unless a trial is flat: no shrinkage or normalisation would mend it."""
    positive_size(torch.linalg.matrix_norm(x.detach(), keepdim=True))
    return x


def classifier(
    in_features: int, hidden: int | None, n_outputs: int, device: Device, dtype: torch.dtype | None
) -> nn.Module:
    """A linear layer, after two ReLU layers of width ``hidden`` if that is given."""
    if hidden is None:
        return nn.Linear(in_features, n_outputs, device=device, dtype=dtype)
    return nn.Sequential(
        nn.Linear(in_features, hidden, device=device, dtype=dtype),
        nn.ReLU(),
        nn.Linear(hidden, hidden, device=device, dtype=dtype),
        nn.ReLU(),
        nn.Linear(hidden, n_outputs, device=device, dtype=dtype),
    )
