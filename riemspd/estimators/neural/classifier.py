"""Any of the models as a scikit-learn classifier."""

import copy
import inspect
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self

import torch
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.utils.data import TensorDataset

from riemspd.estimators.domains import DomainClassifier, Groups
from riemspd.estimators.inputs import open_trials
from riemspd.estimators.layout import Layout
from riemspd.estimators.neural.training import train
from riemspd.estimators.targets import read_labels
from riemspd.estimators.whitening import Whitening
from riemspd.models import SPDNet, TSMNet
from riemspd.models.base import Model
from riemspd.nn.inputs import check_range, check_sizes
from riemspd.signal import oas

_CHUNK = 2**22  # numbers that go through the model at a time outside training
_WIDEST = 64  # TSMNet keeps a dimension for each channel, up to so many


class SPDClassifier(DomainClassifier):
    """Train a model of :mod:`riemspd.models` by RiemannianAdam on cross-entropy, with skorch.

    X is an array, a tensor or ``mne.Epochs``, in any unit: signals ``(trials, C, T)``, filtered
    signals ``(trials, bands, C, T)`` or covariances ``(trials, C, C)``, as the model needs.

    ``domains`` holds any label, such as a subject or a session, for each trial. Each domain's
    signals are then whitened by their own mean covariance, and TSMNet also keeps batch-norm
    statistics for each. A domain that ``fit`` did not see is adapted from all its unlabelled trials
    in the call, and nothing is stored.

    Args:
        model: a model class, whose channels, bands, classes, input type and sampling rate are
            inferred; or an instance, of which a copy is trained further. The class TSMNet
            also gets ``shrinkage=0.1``, and is widened to keep up to 64 channels; SPDNet and
            PhaseSPDNet get ``cov_method=signal.oas``.
        max_epochs: the number of passes over the training trials. By default 10, or as many more
            as make 60 steps.
        lr: the peak learning rate, reached after a tenth of the steps; it then falls to zero.
        weight_decay: decoupled as in AdamW, and given for the whole run: over 60 steps or more,
            a weight with no gradient shrinks by about exp(-``weight_decay``).
        batch_size: about how many trials make a batch.
        class_weight: as in scikit-learn. By default each class counts alike in the loss, however
            few its trials.
        callbacks: further skorch callbacks. There is no validation split, so they can monitor only
            ``"train_loss"``.
        device: where to train and predict.
        verbose: whether to show a progress bar.
        random_state: makes the fit repeatable. If None, it follows ``torch.manual_seed``.
        **options: arguments of the model class, the optimiser or the loss, named as in skorch:
            ``module__metric="LEM"``, ``optimizer__betas=...``.
            ``model__metric``, as scikit-learn would name it, works too.

    Attributes:
        classes_: the sorted labels.
        module_: the trained model.
        whiteners_: for each training domain, the matrix applied to its signals before the model.
        history_: skorch's record of the training.

    >>> from riemspd.models import SPDNet
    >>> X = 1e-6 * torch.randn(20, 3, 100)
    >>> X[:10, 0] *= 3
    >>> SPDClassifier(SPDNet, verbose=False).fit(X, ["left"] * 10 + ["right"] * 10).predict(X[:1])
    array(['left'], dtype='<U5')
    """

    transductive = False

    def __init__(
        self,
        model: type[Model] | Model,
        *,
        max_epochs: int | None = None,
        lr: float = 0.02,
        weight_decay: float = 3.0,
        batch_size: int = 64,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = "balanced",
        callbacks: Sequence[Any] | None = None,
        device: str | torch.device = "cpu",
        verbose: bool = True,
        random_state: Any = None,
        **options: Any,
    ) -> None:
        self.model = model
        self.max_epochs = max_epochs
        self.lr = lr
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.class_weight = class_weight
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments, including those such as ``module__metric``."""
        return super().get_params(deep) | self._options

    def set_params(self, **params: Any) -> Self:
        """Set arguments, including those such as ``module__metric``."""
        options = {k: v for k, v in params.items() if "__" in k or k in self._options}
        super().set_params(**{k: v for k, v in params.items() if k not in options})
        self._options = self._options | options
        return self

    def fit(self, X: Any, y: Any, domains: Any = None) -> Self:
        """Train a new model. If this fails or is interrupted, the estimator stays as it was."""
        epochs = 1 if self.max_epochs is None else self.max_epochs
        check_sizes(max_epochs=epochs, batch_size=self.batch_size)
        check_range("lr", self.lr, low=1e-30)
        check_range("weight_decay", self.weight_decay)
        arguments, options = self._split_options()
        trials = open_trials(X)
        layout, matrices = trials.layout, trials.matrices
        classes, labels = read_labels(y, len(trials))
        balance = compute_class_weight(self.class_weight, classes=classes, y=classes[labels])
        groups = self._training_groups(len(trials), labels, domains, None, None)
        whitening = Whitening.fit(trials, groups)
        x, whiteners = whitening.apply(trials, groups).take(), whitening.whiteners
        with _seeded(self.random_state, torch.device(self.device)):
            model = self._new_model(arguments, layout, len(classes), matrices)
            _fit_statistics(model, x, matrices)
            ids = _domain_ids(model, groups, whiteners)
            weights = options.get("criterion__weight", balance)
            options["criterion__weight"] = torch.as_tensor(weights).to(model.scale.amplitude)
            history = train(
                model,
                TensorDataset(self._in_chunks(model.prepare, x), labels, *ids),
                max_epochs=self.max_epochs,
                batch_size=self.batch_size,
                callbacks=copy.deepcopy(self.callbacks or ()),
                verbose=self.verbose,
                lr=self.lr,
                weight_decay=self.weight_decay,
                device=self.device,
                **options,
            )
        model.eval()
        if hasattr(model, "adapt"):  # running statistics lag behind the weights
            model.adapt(x.to(self.device), *ids)
        self.module_, self.history_, self.whiteners_ = model, history, whiteners
        self.classes_, self.layout_, self.n_features_in_ = classes, layout, x.shape[1]
        self.whitening_ = whitening
        self._keep_domains(groups, X, None)
        return self

    def predict_proba(self, X: Any, domains: Any = None) -> NDArray:
        """The probability of each class, ``(trials, classes)``."""
        check_is_fitted(self)
        model, trials = self.module_, open_trials(X, self.layout_)
        groups = self._groups(len(trials), domains)
        whitening = self.whitening_.including(trials, groups)
        x, whiteners = whitening.apply(trials, groups).take(), whitening.whiteners
        ids = _domain_ids(model, groups, self.whiteners_ | whiteners)
        if ids and (unseen := ids[0] >= len(self.whiteners_)).any():
            model = copy.deepcopy(model).adapt(x[unseen].to(self.device), ids[0][unseen])
        return self._in_chunks(model, x, *ids).softmax(-1).numpy()

    def _split_options(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Copies of the model's arguments, and of those for skorch."""
        for_model, for_skorch = {}, {}
        for name, value in copy.deepcopy(self._options).items():
            owner, _, argument = name.partition("__")
            if owner in ("module", "model"):
                for_model[argument] = value
            elif owner in ("optimizer", "criterion") and argument:
                for_skorch[name] = value
            else:
                raise TypeError(
                    f"SPDClassifier has no argument {name!r}. For an argument of the model, write "
                    f"module__{argument or name}."
                )
        return for_model, for_skorch

    def _new_model(
        self, given: dict[str, Any], layout: Layout, n_classes: int, matrices: bool
    ) -> Any:
        if isinstance(self.model, type) and issubclass(self.model, Model):
            model = self.model(**_infer(self.model, layout, n_classes, matrices) | given)
        elif not isinstance(self.model, Model):
            raise TypeError(
                f"model must be a class of riemspd.models or an instance, got {self.model!r}."
            )
        elif given:
            raise ValueError(
                f"module__{next(iter(given))} cannot change a model that is already built. Pass "
                f"the class, SPDClassifier({type(self.model).__name__}, ...)."
            )
        else:
            model = copy.deepcopy(self.model)
        if (model.n_chans, model.n_outputs) != (layout.shape[-1], n_classes):
            raise ValueError(
                f"The model has n_chans={model.n_chans} and n_outputs={model.n_outputs}, but X has "
                f"{layout.shape[-1]} channels and y {n_classes} classes. Pass the model's class "
                "and leave both out, to have them inferred."
            )
        sfreq = getattr(getattr(model, "cov", None), "sfreq", None)
        if layout.contradicts(sfreq):
            raise ValueError(
                f"The model has sfreq={sfreq:g}, but X is sampled at {layout.sfreq:g} Hz. Pass the "
                "model's class and leave sfreq out, to have it inferred."
            )
        return model.to(self.device)

    @torch.no_grad()
    def _in_chunks(self, function: Callable[..., Tensor], x: Tensor, *others: Tensor) -> Tensor:
        """``function`` of a few trials at a time on the device, joined on the CPU."""
        size = max(_CHUNK // x.shape[1:].numel(), 1)
        chunks = zip(*(tensor.split(size) for tensor in (x, *others)), strict=True)
        results: list[Tensor] = []
        try:
            for chunk in chunks:
                results.append(function(*(t.to(self.device) for t in chunk)).cpu())
        except ValueError as error:
            if results:
                error.add_note(f"Here index 0 stands for trial {len(results) * size} of X.")
            raise
        return torch.cat(results)


def _infer(model: type[Model], layout: Layout, n_classes: int, matrices: bool) -> dict[str, Any]:
    """The arguments of ``model`` that the data determine, or that decode better than its own."""
    accepted = inspect.signature(model).parameters
    if matrices and "input_type" not in accepted:
        raise ValueError(
            f"X holds covariances, but {model.__name__} needs signals. Pass the signals, or use "
            "SPDNet or SPDNetAE."
        )
    if "n_freqs" in accepted and len(layout.shape) != 2:
        raise ValueError(
            f"{model.__name__} needs X shaped (trials, bands, channels, samples). To start from "
            f"unfiltered epochs, use make_pipeline(FilterBank(sfreq), SPDClassifier(...))."
        )
    if "n_freqs" not in accepted and len(layout.shape) != 1:
        raise ValueError(
            f"{model.__name__} needs X shaped (trials, channels, samples), without bands. "
            "FilterBank(stack=True) gives bands as further channels."
        )
    found = {
        "n_chans": layout.shape[-1],
        "n_outputs": n_classes,
        "n_freqs": layout.shape[0],
        "input_type": "cov" if matrices else "raw",
        "sfreq": layout.sfreq,
    }
    found |= _tuned(model, layout.shape[-1])
    return {name: value for name, value in found.items() if name in accepted and value}


def _tuned(model: type[Model], n_chans: int) -> dict[str, Any]:
    """The arguments of ``model`` that decode better than the published ones."""
    if issubclass(model, TSMNet):
        size = min(n_chans, _WIDEST)
        widths = {"n_spatiotemp_filters": max(size, 40), "n_bimap_filters": max(size, 20)}
        return widths | {"shrinkage": 0.1}
    return {"cov_method": oas} if issubclass(model, SPDNet) else {}


def _fit_statistics(model: Any, x: Tensor, matrices: bool) -> None:
    """Measure what ``prepare`` needs: the unit, and the graph if there is one."""
    model.train()
    (model.scale.fit_covariances if matrices else model.scale.fit)(x)
    if hasattr(model, "fit_graph"):
        model.fit_graph(x)


def _domain_ids(model: Model, groups: Groups, labels: Collection[Hashable]) -> tuple[Tensor, ...]:
    """Each trial's domain as its place among ``labels``, or nothing if the model takes none."""
    if not (labels and hasattr(model, "adapt")):
        return ()
    ids = torch.empty(sum(map(len, groups.values())), dtype=torch.int64)
    for place, label in enumerate(labels):
        if label in groups:
            ids[groups[label]] = place
    return (ids,)


@contextmanager
def _seeded(random_state: Any, device: torch.device) -> Iterator[None]:
    """Seed torch inside this block alone."""
    if random_state is None:
        yield
        return
    seed = int(check_random_state(random_state).randint(2**31 - 1))
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng(
        [] if on_cpu else None, device_type="cuda" if on_cpu else device.type
    ):
        (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(seed)
        yield
