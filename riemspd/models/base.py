"""What a training loop needs of a model."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg
from riemspd.nn.inputs import check_sizes
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.scale import Scale
from riemspd.signal import series

InputType = Literal["raw", "cov"]


class Data(NamedTuple):
    """A description of training data, from which :meth:`Model.from_data` builds a model.

    Attributes:
        n_chans: the number of channels.
        n_outputs: the number of classes or targets.
        n_bands: the length of the axis between trials and channels, if there is one.
        covariances: whether the trials are matrices rather than signals.
        sfreq: the sampling rate in Hz, if it is known.
        band: the frequencies that the signals occupy, in cycles a sample, if it is known.
        hermitian: whether the matrices are complex.
    """

    n_chans: int
    n_outputs: int
    n_bands: int | None = None
    covariances: bool = False
    sfreq: float | None = None
    band: tuple[float, float] | None = None
    hermitian: bool = False

    @property
    def lag(self) -> int:
        """A quarter of the signals' typical period: the delay that adds most to a channel."""
        return max(round(0.5 / sum(self.band)), 1) if self.band else 1


class Model(ManifoldModule):
    """A network whose forward pass is ``head(prepare(x))``. A subclass defines those two.

    A training loop builds it by :meth:`from_data`, calls :meth:`fit_statistics`, and may call
    :meth:`prepare`, which has no learned parameter, once for a whole data set.

    Attributes:
        takes_bands: whether trials have an axis of bands before their channels.
        takes_covariances: whether it can be built with ``input_type="cov"``.
    """

    takes_bands: ClassVar[bool] = False
    takes_covariances: ClassVar[bool] = False

    def __init__(
        self,
        n_chans: int,
        n_outputs: int,
        scale: float | Literal["auto"],
        device: Device,
        dtype: torch.dtype | None,
        input_type: InputType = "raw",
    ) -> None:
        super().__init__()
        check_sizes(n_chans=n_chans, n_outputs=n_outputs)
        if input_type not in ("raw", "cov"):
            raise ValueError(f'input_type must be "raw" or "cov", got {input_type!r}.')
        self.hermitian = dtype is not None and dtype.is_complex
        if self.hermitian and input_type != "cov":
            raise TypeError(
                f'dtype={dtype} is for Hermitian matrices, so it needs input_type="cov". '
                "riemspd.signal.cross_spectrum makes such matrices."
            )
        self.n_chans, self.n_outputs, self.input_type = n_chans, n_outputs, input_type
        self.scale = Scale(scale, device, dtype, n_chans=n_chans)

    @classmethod
    def from_data(cls, data: Data, **given: Any) -> Self:
        """A new model for such data. Arguments that are ``given`` replace the inferred ones.

        >>> from riemspd.models import SPDNet
        >>> SPDNet.from_data(Data(n_chans=8, n_outputs=2, covariances=True)).input_type
        'cov'
        """
        cls._check_kind(data)
        model = cls(**cls._inferred(data, given) | given)
        model.check_data(data)
        return model

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that the data determine, beside those that the user has ``given``."""
        found: dict[str, Any] = {"n_chans": data.n_chans, "n_outputs": data.n_outputs}
        if data.covariances:
            found["input_type"] = "cov"
        return found | {"dtype": torch.complex64} if data.hermitian else found

    def check_data(self, data: Data) -> None:
        """Raise unless this model, as it was built, suits such data."""
        self._check_kind(data)
        if (self.n_chans, self.n_outputs) != (data.n_chans, data.n_outputs):
            raise ValueError(
                f"The model has n_chans={self.n_chans} and n_outputs={self.n_outputs}, but X has "
                f"{data.n_chans} channels and y needs {data.n_outputs} outputs. Pass the model's "
                "class and leave both out, to have them inferred."
            )
        if data.covariances != (self.input_type == "cov"):
            found, needed = ("covariances", "cov") if data.covariances else ("signals", "raw")
            raise ValueError(f'X holds {found}, so build the model with input_type="{needed}".')

    @classmethod
    def _check_kind(cls, data: Data) -> None:
        if data.covariances and not cls.takes_covariances:
            raise ValueError(
                f"X holds covariances, but {cls.__name__} needs signals. Pass the signals, or use "
                "SPDNet or SPDNetAE."
            )
        if cls.takes_bands and data.n_bands is None:
            raise ValueError(
                f"{cls.__name__} needs X shaped (trials, bands, channels, samples). To start from "
                "unfiltered epochs, put FilterBank(sfreq) before it in a pipeline."
            )
        if not cls.takes_bands and data.n_bands is not None:
            raise ValueError(
                f"{cls.__name__} needs X shaped (trials, channels, samples), without bands. "
                "FilterBank(stack=True) gives bands as further channels."
            )

    @checks.checked
    @torch.no_grad()
    def fit_statistics(self, chunks: Iterable[Tensor]) -> Self:
        """Measure what :meth:`prepare` needs: the data's unit, and the graph if there is one.

        Args:
            chunks: the training trials, a few at a time.
        """
        found, count = [], 0
        for chunk in chunks:
            with series.counted_from(count):
                found.append(self._variances(linalg.as_tensor(chunk)))
                series.check_finite(found[-1])
            count += len(chunk)
        self.scale.fit_variances(torch.cat(found))
        return self

    def prepare(self, x: Tensor) -> Tensor:
        """Check the input, remove its unit, and do all the work that learns nothing."""
        raise NotImplementedError

    def head(self, z: Tensor) -> Tensor:
        """Logits ``(trials, n_outputs)`` from the output of :meth:`prepare`.

        A model with a :class:`riemspd.nn.DomainBatchNorm` also takes ``domains``.
        """
        raise NotImplementedError

    def penalty(self, z: Tensor) -> Tensor | None:
        """What training adds to each trial's loss, if anything, from the output of ``prepare``."""
        return None

    @checks.checked
    def forward(self, x: Tensor, domains: linalg.TensorLike | None = None) -> Tensor:
        z = self.prepare(x)
        return self.head(z) if domains is None else self.head(z, domains)  # type: ignore[call-arg]

    def _variances(self, x: Tensor) -> Tensor:
        """Each channel's variance in each trial of an input, ``(trials, ..., C)``."""
        if self.input_type == "cov":
            linalg.check_symmetric(x)  # later it would be named by its place in a shuffled batch
            return linalg.diagonal(x).clone()
        return series.channel_variances(series.as_signals(x))
