"""scikit-learn estimators: from epochs to predictions."""

from riemspd._extras import requires_extra

with requires_extra("estimators"):
    from riemspd.estimators.geometric import MDM, TangentSpace
    from riemspd.estimators.neural.classifier import SPDClassifier
    from riemspd.estimators.signals import Covariances, FilterBank

__all__ = ["MDM", "Covariances", "FilterBank", "SPDClassifier", "TangentSpace"]
