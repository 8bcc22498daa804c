"""The names under which riemspd's private classes are stored, so that they are free to change."""

#: Written with each of riemspd's objects. Raise it when a stored field changes its name or meaning,
#: and let ``Reader`` convert the objects that carry a lower number.
SCHEMA = 1

#: Each name in files, and where its class is today. The left side never changes once released.
PARTS = {
    "correlation metric, Euclidean-Cholesky": "riemspd.manifolds.correlation.ecm:ECM",
    "correlation metric, log-scaled": "riemspd.manifolds.correlation.lsm:LSM",
    "correlation metric, off-log": "riemspd.manifolds.correlation.olm:OLM",
    "momentum": "riemspd.nn.norms.running:Momentum",
    "scaled covariance": "riemspd.models.spdnet_ae:_ScaledCov",
    "scorer": "riemspd.estimators.scoring:_Scorer",
}
