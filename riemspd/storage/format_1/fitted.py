"""From the fitted attributes of release 0.2.0, as plain data, to today's.

Every constant is written out here, so that these files predict alike whatever the defaults become.
"""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from riemspd.manifolds import SPD, Correlation
from riemspd.stats import scale
from riemspd.storage.names import part

_RULES = {
    "settled": 32,
    "prior_trials": 4.0,
    "unrelated": 8.0,
    "ordinary": 0.75,
    "judged_together": 8,
}
# That release muted no outliers but among the covariances for whitening. Now gross ones always are.
_TOLERANCES = {"arithmetic mean": 5.0, "manifold mean": 30.0, "vector mean": 30.0}
_WHITENING_SHRINKAGE = 0.02
_REGULARIZATION = {
    "shrinkage": 2e-3,
    "delay_shrinkage": 2e-2,
    "median_share": 0.1,
    "rounding": 5e3,
    "spectrum_floor": 0.5,
    "envelope_width": 3,
    "envelope_floor": 1e-6,
}
# That release refused trials 200 times off. The other limits only come into play with bad data.
_LIMITS = {
    "level": 200.0,
    "channel": math.inf,
    "dead": math.inf,
    "far": 200.0,
    "always_dead": 1e4,
    "rounding": 1e10,
    "nearly_all": 0.9,
    "ridge": 1e-5,
}
# Without the usual amplitudes, only a channel that is exactly flat is known to be dead.
_ONLY_FLAT = {"always_dead": 1e50, "rounding": 1e50}

State = dict[str, Any]
Old = SimpleNamespace


def convert_estimator(state: State) -> None:
    """Change an estimator's attributes in place. An unfitted one has nothing to change."""
    layout = state["frame_"].layout if "frame_" in state else state.get("layout_")
    if layout is None:
        return
    state["layout_"] = part(
        "layout", shape=layout.shape, ch_names=layout.ch_names, sfreq=layout.sfreq, tmin=layout.tmin
    )
    if "frame_" in state:
        _convert_points(state, state.pop("frame_"))
    elif "whitening_" in state:
        _convert_network(state, layout)
    elif "centres_" in state:
        _convert_automatic(state, layout)
    elif "evokeds_" in state:
        state["screen_"] = _screen(layout, _from_filters(state), checks_unit=True)
    elif "amplitudes_" in state:
        amplitudes = state.pop("amplitudes_")
        state["screen_"] = _screen(layout, _diagonal(amplitudes**2), checks_unit=False)
        state["targets_training_"] = True


def convert_layer(layer: nn.Module) -> None:
    """Give a domain batch norm the constants that it now keeps."""
    if "rules" in getattr(layer, "tuned_constants", ()):
        vars(layer).update(rules=part("rules", **_RULES), tolerance=_TOLERANCES["manifold mean"])


def _convert_points(state: State, frame: Old) -> None:
    manifold, statistics = frame.manifold, None
    if old := frame.statistics:
        space = _frechet(manifold, old["rescale"], old["n_iter"])
        statistics = _store(space, old["prior"], dict(old["measured"]), dict(old["stored"]))
    state.pop("scale_", None)
    state["coordinates_"] = part(
        "coordinates",
        manifold=manifold,
        n_columns=frame.n_columns,
        is_complex=frame.is_complex,
        scale=frame.scale,
        statistics=statistics,
    )
    state["screen_"] = None
    if manifold.has_unit or isinstance(manifold, Correlation):
        checks_unit = manifold.has_unit and (frame.amplitude is not None or bool(old))
        state["screen_"] = _screen(frame.layout, _typical_point(state, frame), checks_unit)


def _typical_point(state: State, frame: Old) -> NDArray:
    """A training covariance in the user's unit, from whichever means the estimator keeps."""
    if frame.statistics:
        gains = frame.scale[..., None] * frame.scale[..., None, :]
        return frame.statistics["prior"].mean.numpy() * gains
    means = [state[name][None] for name in ("reference_", "covmean_") if name in state]
    means += [state[name] for name in ("covmeans_", "cluster_centers_") if name in state]
    if means:
        covariance = means[0].mean(0)
    else:  # a user's subclass may have neither means nor filters
        covariance = _from_filters(state) if "filters_" in state else _diagonal(frame.scale**2)
    if frame.amplitude is None:
        return covariance
    variances = torch.tensor(covariance.diagonal(0, -2, -1).real)
    return covariance * (frame.amplitude / float(scale.amplitude(variances[None]))) ** 2


def _from_filters(state: State) -> NDArray:
    """A pattern is the covariance times its filter, so their ratio is about the variances."""
    patterns, filters = (np.linalg.norm(state[name], axis=-2) for name in ("patterns_", "filters_"))
    return _diagonal(patterns / np.where(filters > 0, filters, np.inf))


def _convert_network(state: State, layout: Old) -> None:
    whitening, centering = state.pop("whitening_"), state.pop("centering_")
    state["alignment_"] = state["screen_"] = None
    if linear := [layer for layer in state["module_"].modules() if isinstance(layer, nn.Linear)]:
        state["n_features_out_"] = linear[-1].in_features
    if whitening.domains:
        features = None if centering is None else _feature_store(centering)
        state["alignment_"] = part(
            "alignment",
            whitening=_signal_whitening(whitening),
            features=features,
            kept_trials={},
        )
    if state["patterns_"] is None:  # the trials were neither signals nor covariances
        return
    if whitening.domains:
        state["screen_"] = _screen(layout, whitening.prior.numpy(), checks_unit=True)
    elif (amplitudes := _measured_amplitudes(state["module_"])) is not None:
        # A model that stacks delayed copies of the channels has an amplitude for each copy.
        variances = np.broadcast_to(amplitudes[: layout.shape[-1]] ** 2, layout.shape)
        state["screen_"] = _screen(layout, _diagonal(variances), checks_unit=True)
    elif any(layout.live):
        state["screen_"] = _screen(layout, _diagonal(np.ones(layout.shape)), False, **_ONLY_FLAT)


def _measured_amplitudes(module: Any) -> NDArray | None:
    """Those that a subclass of ``riemspd.models.Model`` has measured on its input."""
    if not hasattr(module, "fit_statistics") or getattr(module.scale, "scale", None) != "auto":
        return None
    return (module.scale.amplitude * module.scale.gains).real.double().numpy()


def _signal_whitening(old: Old) -> Any:
    """The file holds each whitener, but not the mean that gave it, and nothing else needs that."""
    own = {label: _matrix_moments(d.mean, d.seen) for label, d in old.domains.items()}
    prior = _matrix_moments(old.prior, sum(moments.count for moments in own.values()))
    return part(
        "whitening",
        statistics=_linear_store("arithmetic mean", prior, own, own),
        shrinkage=_WHITENING_SHRINKAGE,
        whiteners={label: domain.whitener for label, domain in old.domains.items()},
    )


def _feature_store(old: Old) -> Any:
    def moments(mean: Tensor, count: int) -> Any:
        return part("moments", mean=mean, variance=mean.new_zeros(()), count=count)

    own, used = {}, {}
    for label, domain in old.domains.items():
        # A training domain was marked as having seen 2³¹ trials; its weight is the true number.
        count = int(domain.weight) if domain.seen >= 2**31 else domain.seen
        borrowed = _RULES["prior_trials"] * max(1 - domain.seen / _RULES["settled"], 0)
        share = domain.seen / (domain.seen + borrowed)
        own[label] = moments(domain.mean, count)
        used[label] = moments(old.overall.lerp(domain.mean, share), count)
    prior = moments(old.overall, sum(domain.count for domain in own.values()))
    return _linear_store("vector mean", prior, own, used)


def _convert_automatic(state: State, layout: Old) -> None:
    centres, space = state.pop("centres_"), _frechet(SPD(), dispersion=False, n_iter=2)
    state["recipes_"] = state.pop("lenses_")
    state["regularization_"] = part("regularization", **_REGULARIZATION)
    state["whitenings_"] = {}
    for name, old in centres.items():
        used = {
            label: own._replace(mean=torch.linalg.matrix_power(old.whiteners[label], -2))
            for label, own in old.measured.items()
        }
        statistics = _store(space, old.prior, old.measured, used)
        state["whitenings_"][name] = part(
            "whitening", statistics=statistics, shrinkage=0.0, whiteners=old.whiteners
        )

    # The means are of components. Each channel is scaled first, since their units may be far apart.
    spatial = state["passband_"].spatial.double()
    sizes = spatial.norm(dim=0)
    inverse = sizes.where(sizes > 0, math.inf).reciprocal()
    mixing = inverse[:, None] * torch.linalg.pinv(spatial * inverse)

    def of_channels(moments: Any) -> Any:
        return _matrix_moments(mixing @ moments.mean.double() @ mixing.T, moments.count)

    prior = of_channels(centres["whole"].prior)
    own = {label: of_channels(moments) for label, moments in centres["whole"].measured.items()}
    state["screen_"] = _screen(layout, prior.mean.numpy(), checks_unit=True)
    statistics = _linear_store("arithmetic mean", prior, own, own)
    state["channel_statistics_"] = statistics if state["domains_"] else None


def _frechet(manifold: Any, dispersion: bool, n_iter: int | None) -> Any:
    fields = {"dispersion": dispersion, "manifold": manifold, "n_iter": n_iter}
    return part("manifold mean", tolerance=_TOLERANCES["manifold mean"], **fields)


def _matrix_moments(mean: Tensor, count: int) -> Any:
    return part("moments", mean=mean, variance=mean.real.new_zeros(mean.shape[:-2]), count=count)


def _store(space: Any, prior: Any, own: dict, used: dict, **rules: float) -> Any:
    domains = {label: part("domain", own=own[label], used=used[label]) for label in own}
    constants = part("rules", **_RULES | rules)
    return part("domain statistics", space=space, prior=prior, domains=domains, rules=constants)


def _linear_store(kind: str, prior: Any, own: dict, used: dict) -> Any:
    """These means borrowed from the training domains however far apart they were."""
    space = part(kind, tolerance=_TOLERANCES[kind], dispersion=False)
    return _store(space, prior, own, used, unrelated=math.inf)


def _screen(layout: Old, covariance: NDArray, checks_unit: bool, **limits: float) -> Any:
    """A screen that knows a typical covariance, but not the range of any channel."""
    variances = covariance.diagonal(0, -2, -1).real
    watched = variances > 0
    if layout.live and (live := watched & np.reshape(layout.live, layout.shape)).any():
        watched = live
    stand_in = np.where(variances > 0, 0, variances[watched].min() if watched.any() else 1)
    return part(
        "screen",
        amplitudes=np.sqrt(variances),
        watched=watched,
        quietest=np.zeros(watched.sum()),
        loudest=np.full(watched.sum(), np.inf),
        levels=(1.0, 1.0) if checks_unit else None,
        covariance=covariance + _diagonal(stand_in),  # filling in needs a variance for each channel
        names=layout.ch_names,
        limits=part("limits", **_LIMITS | limits),
    )


def _diagonal(variances: NDArray) -> NDArray:
    return variances[..., None] * np.eye(variances.shape[-1])
