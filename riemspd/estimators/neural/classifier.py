"""A network as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor, nn

from riemspd.estimators.domains import DomainClassifier
from riemspd.estimators.neural.base import NetworkEstimator
from riemspd.estimators.neural.loop import ClassifierNet
from riemspd.estimators.neural.training import DEFAULT_RATE
from riemspd.estimators.targets import read_labels, read_weights


class SPDClassifier(NetworkEstimator, DomainClassifier):
    """Train a network by RiemannianAdam on cross-entropy, with skorch.

    X is an array, a tensor, ``mne.Epochs`` or a ``Dataset``, in any unit: signals
    ``(trials, C, T)``, filtered signals ``(trials, bands, C, T)`` or covariances
    ``(trials, [bands,] C, C)``, as the model needs.

    A model of :mod:`riemspd.models` has its published layers and sizes, and every weight is
    trained.

    ``domains`` holds any label, such as a subject or a session, for each trial. Each domain's
    signals are then whitened by their own mean covariance, and its features are centred. A domain
    that is not stored is adapted from all its unlabelled trials in the call; :meth:`adapt` stores.

    Args:
        model: a class of :mod:`riemspd.models` or its name, whose arguments are inferred from the
            data; any other module's class; or an instance, of which a copy is trained further.
        init: how a class of :mod:`riemspd.models` starts. With ``"data"``, its BiMaps keep the
            sources whose power follows y, and its linear layers are a ridge regression. With
            ``"random"`` its weights are random, as in the literature. Any other module starts
            from its own weights.
        validation: None trains on all trials to the end. A share or a scikit-learn splitter holds
            trials out, by whole groups if there are any, stops early and keeps the best epoch.
            ``"auto"`` holds out a fifth if a callback needs a validation set, and else none.
        max_epochs: the number of passes over the training trials. By default 10, or as many more
            as make 60 steps; half that after a start from the data.
        lr: the peak learning rate, reached after a tenth of the steps; it then falls to zero.
            After a start from the data, a linear layer of n inputs gets ``lr`` / √n.
        weight_decay: decoupled as in AdamW, and given for the whole run: with no gradient, a
            weight's distance to its target shrinks by about exp(-``weight_decay``). The target is
            the start if that came from the data or from an earlier fit, and otherwise zero.
        batch_size: about how many trials make a batch.
        class_weight: as in scikit-learn. By default each class counts alike in the loss, however
            few its trials.
        callbacks: further skorch callbacks. A scheduler or early stopping replaces our own.
        transductive: treat a call without ``domains`` as one new domain.
        time_axis: which axis of X holds the samples, if not the last.
        device: where to train and predict.
        verbose: whether to show a progress bar.
        random_state: makes the fit repeatable. If None, it follows ``torch.manual_seed``.
        **options: the model's arguments, such as ``module__metric="LEM"`` or ``model__metric``.
            Of skorch's: ``criterion``, ``optimizer``, ``compile`` and ``callbacks`` with their
            ``__`` arguments, ``train_split``, ``warm_start`` and ``iterator_train__shuffle``.

    Attributes:
        classes_: the sorted labels.
        module_: the trained model. After a fit with domains, it expects whitened signals.
        n_epochs_: the epochs of training behind it.
        history_: skorch's record of that training.

    >>> X = 1e-6 * torch.randn(20, 3, 100)
    >>> X[:10, 0] *= 3
    >>> SPDClassifier("SPDNet", verbose=False).fit(X, ["left"] * 10 + ["right"] * 10).predict(X[:1])
    array(['left'], dtype='<U5')
    """

    _net = ClassifierNet

    def __init__(
        self,
        model: str | type[nn.Module] | nn.Module,
        *,
        init: Literal["data", "random"] = "data",
        validation: Any = "auto",
        max_epochs: int | None = None,
        lr: float = DEFAULT_RATE,
        weight_decay: float = 3.0,
        batch_size: int = 64,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = "balanced",
        callbacks: Sequence[Any] | None = None,
        transductive: bool = False,
        time_axis: int | None = None,
        device: str | torch.device = "cpu",
        verbose: bool = True,
        random_state: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(
            model,
            init=init,
            validation=validation,
            max_epochs=max_epochs,
            lr=lr,
            weight_decay=weight_decay,
            batch_size=batch_size,
            callbacks=callbacks,
            transductive=transductive,
            time_axis=time_axis,
            device=device,
            verbose=verbose,
            random_state=random_state,
            **options,
        )
        self.class_weight = class_weight

    def predict_proba(self, X: Any, *, domains: Any = None) -> NDArray:
        """The probability of each class, ``(trials, classes)``."""
        return self._apply(X, domains).softmax(-1).numpy()

    def _read_targets(
        self, y: Any, sample_weight: Any, n_trials: int
    ) -> tuple[Tensor, Tensor, int]:
        classes, labels = read_labels(y, n_trials)
        known = getattr(self, "classes_", classes) if self._options.get("warm_start") else classes
        if known.tolist() != classes.tolist():
            raise ValueError(
                f"warm_start continues a model of the classes {known.tolist()}, but y holds "
                f"{classes.tolist()}. Pass the same classes, or fit anew."
            )
        self.classes_ = classes
        weights = read_weights(sample_weight, n_trials)
        if self.class_weight == "balanced":
            balance = 1 / torch.bincount(labels, weights).clamp(min=1e-300)
        else:
            y = self.classes_[labels]
            balance = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        balance = self._options.get("criterion__weight", balance)
        weights = weights * torch.as_tensor(balance).cpu().double()[labels]
        if not weights.any():
            raise ValueError("Every trial has the weight zero. Give some class a positive weight.")
        return labels, weights, len(self.classes_)
