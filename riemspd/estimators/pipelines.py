"""Reaching the steps of scikit-learn's pipelines, unions and searches."""

from contextlib import ExitStack
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from riemspd.estimators.cleaning import already_warned
from riemspd.estimators.domains import DomainEstimator


def adapt(estimator: Any, X: Any, *, domains: Any = None, memory: int | None = None) -> Any:
    """Call ``adapt`` on each step of a fitted pipeline that has it, and return the pipeline.

    Args:
        estimator: a pipeline, which may hold a ``FeatureUnion``; a search; or a single estimator.
        X: unlabelled trials, as the first step takes them.
        domains, memory: as for :meth:`MDM.adapt`.

    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> from riemspd.estimators import MDM, Covariances
    >>> X, y = np.random.randn(20, 3, 100), [0, 1] * 10
    >>> pipeline = make_pipeline(Covariances(), MDM(transductive=True)).fit(X, y)
    >>> adapt(pipeline, X[:1], domains=["new"])[-1].domains_
    ['training', 'new']
    """
    steps = _every_step(estimator)
    if hidden := [s for s in steps if not isinstance(s, DomainEstimator) and _holds_domains(s)]:
        raise TypeError(
            f"adapt cannot reach the steps inside {type(hidden[0]).__name__}. Call it on each of "
            "its fitted estimators, or move the step that takes domains before it."
        )
    if not any(map(_holds_domains, steps)):
        for step in steps:
            if isinstance(step, DomainEstimator):
                step.adapt(X, domains=domains, memory=memory)  # raises: it had no domains in fit
        raise TypeError(f"No step of {estimator!r} takes domains, so there is nothing to adapt.")
    with ExitStack() as undone_on_failure:
        for step in filter(_holds_domains, steps):
            undone_on_failure.enter_context(step._all_or_nothing())
        _adapt_steps(steps_of(estimator), X, domains, memory)
    return estimator


def _adapt_steps(steps: list[Any], X: Any, domains: Any, memory: int | None) -> None:
    for place, step in enumerate(steps):
        for branch in _branches(step):
            _adapt_steps(steps_of(branch), X, domains, memory)
        if isinstance(step, DomainEstimator) and _holds_domains(step):
            step.adapt(X, domains=domains, memory=memory)
        if not _holds_domains(steps[place + 1 :]):
            return
        if _holds_domains(step):
            with already_warned(), config_context(enable_metadata_routing=True):  # for a union
                X = step.transform(X, domains=domains)
        else:
            X = step.transform(X)


def _branches(step: Any) -> list[Any]:
    return [branch for _, branch in step.transformer_list] if isinstance(step, FeatureUnion) else []


def _every_step(estimator: Any) -> list[Any]:
    """As :func:`steps_of`, with each ``FeatureUnion`` replaced by the steps of its branches."""
    steps = []
    for step in steps_of(estimator):
        steps += [inner for branch in _branches(step) for inner in _every_step(branch)] or [step]
    return steps


def _holds_domains(value: Any) -> bool:
    """Whether this is an estimator fitted with domains, or a list or a wrapper that holds one."""
    if isinstance(value, DomainEstimator):
        return bool(getattr(value, "domains_", None))
    if isinstance(value, list | tuple):
        return any(map(_holds_domains, value))
    wrapper = isinstance(value, BaseEstimator) or type(value).__module__.startswith("sklearn.")
    return wrapper and _holds_domains(list(getattr(value, "__dict__", {}).values()))


def steps_of(estimator: Any) -> list[Any]:
    """The estimators that the data pass through, out of nested pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in steps_of(step)]
    if hasattr(estimator, "best_estimator_"):
        return steps_of(estimator.best_estimator_)
    return [] if estimator is None or isinstance(estimator, str) else [estimator]
