"""scikit-learn estimators: from epochs to predictions."""

from riemspd._extras import requires_extra

with requires_extra("estimators"):
    from riemspd.estimators.auto.estimators import AutoClassifier, AutoRegressor
    from riemspd.estimators.classify import MDM
    from riemspd.estimators.cleaning import BadDataWarning
    from riemspd.estimators.cluster import KMeans
    from riemspd.estimators.interpret import patterns
    from riemspd.estimators.neural.classifier import SPDClassifier
    from riemspd.estimators.neural.regressor import SPDRegressor
    from riemspd.estimators.pipelines import adapt
    from riemspd.estimators.potato import Potato
    from riemspd.estimators.scoring import scorer
    from riemspd.estimators.signals import Covariances, FilterBank
    from riemspd.estimators.spatial import CSP, SPoC
    from riemspd.estimators.tangent import Recenter, TangentSpace
    from riemspd.estimators.xdawn import XdawnCovariances

__all__ = [
    "CSP",
    "MDM",
    "AutoClassifier",
    "AutoRegressor",
    "BadDataWarning",
    "Covariances",
    "FilterBank",
    "KMeans",
    "Potato",
    "Recenter",
    "SPDClassifier",
    "SPDRegressor",
    "SPoC",
    "TangentSpace",
    "XdawnCovariances",
    "adapt",
    "patterns",
    "scorer",
]
