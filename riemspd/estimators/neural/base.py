"""What ``SPDClassifier`` and ``SPDRegressor`` share."""

import copy
from collections.abc import Hashable, Sequence
from contextlib import nullcontext, suppress
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from riemspd import checks, linalg
from riemspd.estimators.cleaning import already_warned, clean, clean_training, could_be_covariances
from riemspd.estimators.domains import DomainEstimator, Groups, domain_ids, read_domains
from riemspd.estimators.inputs import TrialReader, open_trials
from riemspd.estimators.interpret import covarying_patterns
from riemspd.estimators.layout import Layout
from riemspd.estimators.neural.alignment import Alignment, network_outputs
from riemspd.estimators.neural.building import build, describe, find_model, is_a
from riemspd.estimators.neural.examples import Examples
from riemspd.estimators.neural.loop import Net
from riemspd.estimators.neural.network import Network, PublishedNetwork, as_network
from riemspd.estimators.neural.options import split_options
from riemspd.estimators.neural.seeding import Randomness
from riemspd.estimators.neural.start import start_from_data
from riemspd.estimators.neural.statistics import measure_norms, thinned
from riemspd.estimators.neural.training import DEFAULT_RATE, Training
from riemspd.estimators.neural.validation import hold_out, is_auto
from riemspd.estimators.screen import Screen
from riemspd.estimators.steps import Step
from riemspd.models.base import Model
from riemspd.models.published import Architecture
from riemspd.nn import statistics_over
from riemspd.nn.inputs import check_range, check_sizes

_INTERPRETED = 256  # trials from which the spatial patterns are estimated
_FEWEST_SAMPLES = 8  # in fewer, a live channel may have next to no variance by chance


class NetworkEstimator(Step, DomainEstimator):
    """Fits a torch module, and applies it a chunk at a time."""

    __metadata_request__fit = {"groups": True}
    __metadata_request__transform = {"domains": True}

    _net: ClassVar[type[Net]]

    module_: Any
    layout_: Layout
    screen_: Screen | None  # None if the trials are neither signals nor covariances
    alignment_: Alignment | None  # None without domains
    patterns_: Tensor | None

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
        callbacks: Sequence[Any] | None = None,
        transductive: bool = False,
        time_axis: int | None = None,
        device: str | torch.device = "cpu",
        verbose: bool = True,
        random_state: Any = None,
        **options: Any,
    ) -> None:
        self.model = model
        self.init = init
        self.validation = validation
        self.max_epochs = max_epochs
        self.lr = lr
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.callbacks = callbacks
        self.transductive = transductive
        self.time_axis = time_axis
        self.device = device
        self.verbose = verbose
        self.random_state = random_state
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments, including those such as ``module__metric``."""
        return super().get_params(deep) | self._options

    def set_params(self, **params: Any) -> Self:
        """Set arguments, including those such as ``module__metric``."""
        named = self._get_param_names()
        options = {name: value for name, value in params.items() if name not in named}
        super().set_params(**{name: value for name, value in params.items() if name in named})
        self._options = self._options | options
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        domains: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        subjects: Any = None,
        X_target_unlabeled: Any = None,
    ) -> Self:
        """Train a new model. If this fails or is interrupted, the estimator stays as it was.

        Args:
            X, y: the trials and their targets.
            domains: each trial's subject or session, which is recentred.
            groups: trials with the same label are held out together. By default, the domains.
            sample_weight: how much each trial counts in the loss.
            subjects, X_target_unlabeled: as MOABB passes them.
        """
        fitted = copy.copy(self)
        with statistics_over(None):
            trials = open_trials(X, time_axis=self.time_axis, y=y)
            targets, weights, n_outputs = fitted._read_targets(y, sample_weight, len(trials))
            members = self._training_groups(
                len(trials), y, weights, domains, subjects, X_target_unlabeled
            )
            fitted.screen_, fitted.alignment_, whitened = None, None, trials
            if self._has_channels(trials):
                fitted.screen_, whitened = clean_training(trials, members, weights > 0)
            if members:
                fitted.alignment_ = Alignment.fit(whitened, members)
                whitened = fitted.alignment_.whitening.apply(whitened, members)
            examples = _examples(whitened, targets, weights, members, groups)
            if isinstance(X, np.ndarray | Tensor) and not isinstance(X, np.memmap):
                examples.in_memory = X.nbytes
            fitted._train(examples, n_outputs)
            fitted.layout_, fitted.n_features_in_ = trials.layout, trials.layout.shape[0]
            fitted._describe(whitened, members)
            fitted._keep_domains(members, X, X_target_unlabeled)
        self.__dict__.update(vars(fitted))
        return self

    def transform(self, X: Any, *, domains: Any = None) -> NDArray:
        """The learned features ``(trials, features)``: what the last layer sees."""
        return self._apply(X, domains, features=True).numpy()

    def fit_transform(self, X: Any, y: Any, **arguments: Any) -> NDArray:
        """:meth:`fit`, and then the features of the training trials."""
        self.fit(X, y, **arguments)
        given = (arguments.get(name) for name in ("domains", "subjects"))
        domains = next((labels for labels in given if labels is not None), None)
        if domains is None and self.domains_:
            domains = np.full(len(y), self.domains_[0])
        with already_warned():
            return self.transform(X, domains=domains if self.domains_ else None)

    @property
    def whiteners_(self) -> dict[Hashable, Tensor]:
        """For each stored domain, the matrix applied to its signals before the model."""
        return {} if self.alignment_ is None else self.alignment_.whitening.whiteners

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # the features have the model's precision
        return tags

    def _read_targets(
        self, y: Any, sample_weight: Any, n_trials: int
    ) -> tuple[Tensor, Tensor, int]:
        """The targets, each trial's weight and the number of outputs. Notes what y was like."""
        raise NotImplementedError

    def _has_channels(self, trials: TrialReader) -> bool:
        """A user's own module may also take vectors, subspaces or any symmetric matrices."""
        ours = is_a(find_model(self.model), Model)
        if trials.matrices:
            return ours or bool(could_be_covariances(trials.take(slice(0, 1))).all())
        return trials.n_samples >= max(_FEWEST_SAMPLES, 0 if ours else trials.layout.shape[-1])

    def _train(self, examples: Examples, n_outputs: int) -> None:
        epochs = 1 if self.max_epochs is None else self.max_epochs
        check_sizes(max_epochs=epochs, batch_size=self.batch_size)
        check_range("lr", self.lr, low=1e-30)
        check_range("weight_decay", self.weight_decay)
        if self.init not in ("data", "random"):
            raise ValueError(f'init must be "data" or "random", got {self.init!r}.')
        options = split_options(self._options, type(self).__name__)
        model, given = find_model(self.model), options.model
        from_data = self.init == "data" and isinstance(model, type) and is_a(model, Architecture)
        if options.own.get("warm_start") and hasattr(self, "module_"):
            model, given = self.module_, {}
        whitened = examples.ids is not None
        if getattr(model, "expects_whitened", whitened) != whitened:
            raise ValueError(
                f"The model was trained {'without' if whitened else 'with'} domains, which whiten "
                "the signals, so its weights do not suit these. Pass domains= or transductive=True "
                "to both fits, or to neither."
            )
        validation, callbacks = self.validation, self.callbacks or ()
        if "train_split" in options.own:
            validation = options.own["train_split"] or None
        kept, held_out = hold_out(examples, validation, callbacks)
        data, device = describe(examples.trials, n_outputs), torch.device(self.device)
        randomness = Randomness(self.random_state, device)
        explained = whitened and not is_a(model, Model)
        with checks.explaining(_noting_whitening) if explained else nullcontext():
            network = build(model, given, data, kept, randomness, device)
            kept, held_out = kept.prepared_by(network), held_out and held_out.prepared_by(network)
            from_data = from_data and isinstance(network, PublishedNetwork)
            if from_data and isinstance(model, type):
                start_from_data(network, kept, data, self.batch_size, randomness)
            training = Training(
                self._net,
                self.max_epochs,
                self.batch_size,
                self.lr,
                self.weight_decay,
                callbacks,
                self.verbose,
                randomness,
                options.skorch,
                shuffle=options.own.get("iterator_train__shuffle", True),
                from_data=from_data,
                to_start=from_data or hasattr(model, "expects_whitened"),
                stops_early=not is_auto(validation),
            )
            self.history_, self.n_epochs_ = training.run(network, kept, held_out)
            # Held-out domains are stored too, so their statistics are needed.
            everything = examples.prepared_by(network) if held_out else kept
            measure_norms(network, everything, self.batch_size, randomness)
        self.module_ = network.module.eval()
        self.module_.expects_whitened = whitened

    @torch.no_grad()
    def _describe(self, whitened: TrialReader, members: Groups) -> None:
        """Keep the features' number and their means in each domain, and the spatial patterns."""
        network, self.patterns_ = as_network(self.module_), None
        if isinstance(layer := network.last_layer, nn.Linear):
            self.n_features_out_ = layer.in_features
        else:
            with suppress(ValueError):  # a module that has no features says so in transform
                first = network.prepare(whitened.take(slice(1)))
                ids = torch.zeros(1, dtype=torch.int64, device=first.device) if members else None
                self.n_features_out_ = network.features(first, ids).shape[1]
        if self.alignment_ is not None:
            self.alignment_ = self.alignment_.with_features(network, whitened, members)
        if whitened.n_samples == 1 and not whitened.matrices:  # vectors have no covariance
            return
        rows = thinned(torch.arange(len(whitened)), _INTERPRETED)
        sample = whitened.subset(rows)
        ids = domain_ids(members, members)[rows] if members else None
        outputs = network_outputs(network, sample, ids, features=False)
        covariances = whitened.covariances(rows)
        if members:  # back to the sensors, as in a typical domain
            typical = torch.stack(list(self.whiteners_.values())).mean(0)
            covariances = linalg.congruence(torch.linalg.pinv(typical).mH, covariances.to(typical))
        try:
            self.patterns_ = covarying_patterns(covariances, outputs)
        except ValueError:  # a user's module may take matrices that are no covariances
            return

    def _patterns(self) -> Tensor:
        if self.patterns_ is None:
            raise ValueError("The training trials had no covariances, so there are no patterns.")
        return self.patterns_

    def _network(self) -> Network:
        network = as_network(self.module_)
        if network.weight.device.type != torch.device(self.device).type:  # as after loading
            self.module_.to(self.device)
        return network

    def _open(self, X: Any) -> TrialReader:
        return open_trials(X, self.layout_, time_axis=self.time_axis)

    def _cleaned(self, trials: TrialReader, groups: Groups, adapting: bool = False) -> TrialReader:
        trials, alignment = trials.loaded(), self.alignment_
        if self.screen_ is None:
            return trials
        stored = {} if alignment is None else alignment.whitening.statistics.known_means(groups)
        return clean(self.screen_, trials, groups, stored, adapting)

    @torch.no_grad()
    def _adapt(self, trials: TrialReader, groups: Groups, memory: int | None) -> None:
        assert self.alignment_ is not None
        trials = self._cleaned(trials, groups, adapting=True)
        with statistics_over(None):
            self.alignment_ = self.alignment_.adapted(self._network(), trials, groups, memory)

    @torch.no_grad()
    def _apply(self, X: Any, domains: Any, features: bool = False) -> Tensor:
        """The outputs or the features. New domains are adapted to, and nothing is stored."""
        check_is_fitted(self)
        trials, network = self._open(X), self._network()
        groups = self._groups(len(trials), domains)
        trials = self._cleaned(trials, groups)
        with statistics_over(None):
            if self.alignment_ is None:
                return network_outputs(network, trials, None, features)
            return self.alignment_.outputs(network, trials, groups, features)


def _noting_whitening(error: Exception) -> Exception:
    error.add_note(
        "With domains, the module gets X whitened, which takes correlation matrices and subspaces "
        "off their manifolds. For those, leave domains out."
    )
    return error


def _examples(
    trials: TrialReader, targets: Tensor, weights: Tensor, domains: Groups, groups: Any
) -> Examples:
    """The trials that count, a domain after a domain."""
    ids = folds = domain_ids(domains, domains) if domains else None
    if groups is not None:
        members = read_domains(groups, len(trials))
        folds = domain_ids(members, members)
    rows = torch.arange(len(trials)) if ids is None else ids.argsort(stable=True)
    rows = rows[weights[rows] > 0]
    return Examples(trials, targets, weights / weights[rows].mean(), ids, folds, rows)
