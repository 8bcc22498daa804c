"""What the models have in common, and how each states what it needs."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.models.transparent import keep_leading_rows
from riemspd.nn import BiMap
from riemspd.nn.inputs import as_matrices, check_sizes, real_dtype, refuse_matrices
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.scale import Scale
from riemspd.signal import series

InputType = Literal["raw", "cov"]

# Decay would pull wavelets to 1 Hz and shrinkage to a half, since their zero is no neutral value.
_UNDECAYED = ("log2_center", "log2_width", "logit")
#: The shrinkages among which the training data choose.
SHRINKAGES = (0.01, 0.1, 0.3)
#: When tuned, a model that mixes its channels keeps a dimension for each, up to so many.
WIDEST = 128


class Data(NamedTuple):
    """A description of training data, from which :meth:`Model.from_data` builds a model.

    Attributes:
        n_chans: the number of channels.
        n_outputs: the number of classes or targets.
        n_bands: the length of the axis between trials and channels, if there is one.
        covariances: whether the trials are matrices rather than signals.
        sfreq: the sampling rate in Hz, if it is known.
        band: where the signals' power lies, in cycles a sample, if it is known.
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
    """A network whose forward pass is ``head(prepare(x))``, and whose head ends in a linear layer.

    A training loop builds it by :meth:`from_data`, calls :meth:`fit_statistics`, and may call
    :meth:`prepare`, which has no learned parameter, once for a whole data set.

    Attributes:
        takes_bands: whether trials have an axis of bands before their channels.
        takes_covariances: whether it can be built with ``input_type="cov"``.
        takes_domains: whether it keeps statistics for each domain.
        learns_from_few: whether training tends to beat its transparent start on a few dozen trials.
    """

    takes_bands: ClassVar[bool] = False
    takes_covariances: ClassVar[bool] = False
    takes_domains: ClassVar[bool] = False
    learns_from_few: ClassVar[bool] = False

    classifier: nn.Module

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
        """A new model for such data. Arguments that are ``given`` replace inferred and tuned ones.

        >>> from riemspd.models import SPDNet
        >>> SPDNet.from_data(Data(n_chans=8, n_outputs=2, covariances=True)).input_type
        'cov'
        """
        cls._check_kind(data)
        model = cls(**cls.inferred_arguments(data, given) | cls.tuned_arguments(data) | given)
        model.check_data(data)
        return model

    @classmethod
    def inferred_arguments(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that the data determine, beside those that the user has ``given``."""
        found: dict[str, Any] = {"n_chans": data.n_chans, "n_outputs": data.n_outputs}
        if data.covariances:
            found["input_type"] = "cov"
        return found | {"dtype": torch.complex64} if data.hermitian else found

    @classmethod
    def tuned_arguments(cls, data: Data) -> dict[str, Any]:
        """The arguments that decode such data better than the published defaults."""
        return {}

    @classmethod
    def alternatives(cls, data: Data, given: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Sets of further arguments, of which an estimator takes the one that starts best.

        A model that names none gets no :meth:`start_transparent`, and trains from its own weights.
        """
        return []

    @torch.no_grad()
    def start_transparent(self, data: Data) -> bool:
        """Make the model a linear function of the channels' tangent vectors, if it can be one.

        Filters then only delay, and BiMaps keep what they are given. A model with a hidden layer,
        or with fewer dimensions than channels, stays as it is. The result says which happened.
        Call it again once the batch norms have seen data, to undo any scaling of single features.
        """
        bimaps = [layer for layer in self.modules() if isinstance(layer, BiMap)]
        dense = [layer for layer in self._dense_layers() if isinstance(layer, nn.Linear)]
        if len(dense) > 1 or any(bimap.out_features < self.n_chans for bimap in bimaps):
            return False
        for bimap in bimaps:
            keep_leading_rows(bimap)
        self._start_filters(data.lag)
        return True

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

    def adapt(
        self, x: Tensor, domains: linalg.TensorLike | None = None, memory: int | None = None
    ) -> Self:
        """Store statistics of these domains from unlabelled trials, if the model keeps any."""
        return self

    def undecayed(self) -> list[str]:
        """The names of the parameters that weight decay must leave alone."""
        return [name for name, _ in self.named_parameters() if name.endswith(_UNDECAYED)]

    @property
    def last_layer(self) -> nn.Linear:
        """The linear layer that takes :meth:`features` to the outputs."""
        return self._dense_layers()[-1]  # type: ignore[return-value]

    def prepare(self, x: Tensor) -> Tensor:
        """Check the input, remove its unit, and do all the work that learns nothing."""
        raise NotImplementedError

    @checks.checked
    @linalg.full_precision
    def features(self, z: Tensor, domains: linalg.TensorLike | None = None) -> Tensor:
        """What :attr:`last_layer` sees, ``(trials, features)``, from the output of ``prepare``."""
        vectors = self._embed_domains(z, domains)
        for layer in self._dense_layers()[:-1]:
            vectors = layer(vectors)
        return vectors

    @checks.checked
    @linalg.full_precision
    def head(self, z: Tensor, domains: linalg.TensorLike | None = None) -> Tensor:
        """Logits ``(trials, n_outputs)`` from the output of :meth:`prepare`."""
        return self.classifier(self._embed_domains(z, domains))

    @checks.checked
    def forward(self, x: Tensor, domains: linalg.TensorLike | None = None) -> Tensor:
        z = self.prepare(x)  # a subclass's own head may take nothing else
        return self.head(z) if domains is None else self.head(z, domains)

    def _start_filters(self, lag: int) -> None:
        """Make any learned filters give the channels, and then copies of them ``lag`` apart."""

    def _embed(self, z: Tensor) -> Tensor:
        """The vectors that ``classifier`` takes."""
        raise NotImplementedError

    def _embed_domains(self, z: Tensor, domains: linalg.TensorLike | None) -> Tensor:
        if domains is not None:
            raise TypeError(
                f"{type(self).__name__} keeps no statistics for domains. Use TSMNet, or pass them "
                "to SPDClassifier, which recentres each domain's signals."
            )
        return self._embed(z)

    def _dense_layers(self) -> list[nn.Module]:
        layers = self.classifier
        return list(layers) if isinstance(layers, nn.Sequential) else [layers]

    def _variances(self, x: Tensor) -> Tensor:
        """Each channel's variance in each trial of an input, ``(trials, ..., C)``."""
        if self.input_type == "cov":
            linalg.check_symmetric(x)  # later it would be named by its place in a shuffled batch
            return linalg.diagonal(x).clone()
        return series.channel_variances(series.as_signals(x))

    def _input(self, x: Tensor) -> Tensor:
        """``x`` as the signals or covariances that the model was built for."""
        x = linalg.as_tensor(x)
        if self.input_type == "cov":
            return self._matrices(x, 'x, with input_type="cov",')
        if x.ndim < 2 or x.shape[-2] != self.n_chans:
            raise ValueError(
                f"Expected x shaped (trials, {self.n_chans}, samples), got {tuple(x.shape)}."
            )
        refuse_matrices(x, 'For covariances, build the model with input_type="cov".')
        return x

    def _matrices(self, x: linalg.TensorLike, name: str, stack: int | None = None) -> Tensor:
        """``x`` as matrices of the model's size, and complex just if the model is."""
        x = as_matrices(x, self.n_chans, stack=stack, name=name)
        if x.is_complex() and not self.hermitian:
            raise TypeError("x is complex, so build the model with dtype=torch.complex64.")
        return x + 0j if self.hermitian and not x.is_complex() else x

    def _signals(self, x: Tensor, min_samples: int) -> Tensor:
        """What :meth:`prepare` is for a model that learns filters: centred signals with no unit."""
        x = series.as_trials(x, self.n_chans, min_samples)
        refuse_matrices(x, "This model learns filters, so it cannot start from covariances.")
        return self.scale.centered(x)


def squared_unit(scale: Scale, x: Tensor) -> Tensor:
    """What ``scale`` divides each entry of the covariances x by."""
    unit = scale.unit(linalg.diagonal(x))
    return unit.outer(unit)


def without_flat_trials(x: Tensor) -> Tensor:
    """Centred signals, unless a trial is flat: no shrinkage or normalisation would mend it."""
    series.refuse_flat(torch.linalg.matrix_norm(x.detach()))
    return x


def shrinkages() -> list[dict[str, Any]]:
    """The alternatives of a model that has the argument ``shrinkage``."""
    return [{"shrinkage": share} for share in SHRINKAGES]


def classifier(
    in_features: int, hidden: int | None, n_outputs: int, device: Device, dtype: torch.dtype | None
) -> nn.Module:
    """A linear layer, after two ReLU layers of width ``hidden`` if that is given."""
    dtype = real_dtype(dtype)
    if hidden is None:
        return nn.Linear(in_features, n_outputs, device=device, dtype=dtype)
    return nn.Sequential(
        nn.Linear(in_features, hidden, device=device, dtype=dtype),
        nn.ReLU(),
        nn.Linear(hidden, hidden, device=device, dtype=dtype),
        nn.ReLU(),
        nn.Linear(hidden, n_outputs, device=device, dtype=dtype),
    )
