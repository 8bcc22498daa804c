"""scikit-learn's scores for estimators that need domains."""

import functools
from typing import Any

from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

_RESPONSES = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def scorer(name: Any) -> "_Scorer":
    """One of scikit-learn's scorers, which also passes ``domains`` on to the estimator.

    Args:
        name: a name from ``sklearn.metrics.get_scorer_names()``, or the result of ``make_scorer``.

    >>> import numpy as np
    >>> from riemspd.estimators import MDM
    >>> X, y = np.array([1.0, 9, 2, 8]).reshape(4, 1, 1), [0, 1, 0, 1]
    >>> fitted = MDM().fit(X, y, domains=["Ann"] * 4)
    >>> scorer("roc_auc")(fitted, 100 * X, y, domains=["Ben"] * 4)
    1.0
    """
    return _Scorer(name)


class _Scorer:
    def __init__(self, name: Any) -> None:
        self.name, self._score = name, get_scorer(name)

    def __repr__(self) -> str:
        return f"scorer({self.name!r})"

    def __call__(
        self, estimator: Any, X: Any, y: Any, *, domains: Any = None, sample_weight: Any = None
    ) -> float:
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        # A search hands nothing on to the estimator that it has chosen.
        estimator = getattr(estimator, "best_estimator_", estimator)
        if domains is not None:
            estimator = _WithDomains(estimator, domains)
        return self._score(estimator, X, y, **weights)

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="domains", alias=True)
        return request


class _WithDomains:
    """An estimator whose predictions are all made with these domains."""

    def __init__(self, estimator: Any, domains: Any) -> None:
        self._estimator, self._domains = estimator, domains

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._estimator, name)
        if name not in _RESPONSES:
            return found
        return functools.wraps(found)(functools.partial(found, domains=self._domains))
