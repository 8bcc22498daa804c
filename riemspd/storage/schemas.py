"""The names under which riemspd's private classes are stored, so that they are free to change."""

#: Written with each of riemspd's objects. Raise it when a stored field changes its name or meaning,
#: and let ``Reader`` convert the objects that carry a lower number.
SCHEMA = 1

#: Each name in files, and where its class is today. The left side never changes once released.
PARTS = {
    # Metrics and layers
    "Euclidean-Cholesky metric": "riemspd.manifolds.correlation.ecm:ECM",
    "log-scaled metric": "riemspd.manifolds.correlation.lsm:LSM",
    "off-log metric": "riemspd.manifolds.correlation.olm:OLM",
    "momentum": "riemspd.nn.norms.running:Momentum",
    "scaled covariance": "riemspd.models.spdnet_ae:_ScaledCov",
    # The statistics of domains
    "domain statistics": "riemspd.stats.domains:DomainStatistics",
    "domain": "riemspd.stats.domains:Domain",
    "moments": "riemspd.stats.moments:Moments",
    "rules": "riemspd.stats.moments:Rules",
    "arithmetic mean": "riemspd.stats.spaces:Arithmetic",
    "manifold mean": "riemspd.stats.spaces:Frechet",
    "vector mean": "riemspd.stats.spaces:Vectors",
    # What estimators share
    "alignment": "riemspd.estimators.neural.alignment:Alignment",
    "coordinates": "riemspd.estimators.coordinates:Coordinates",
    "layout": "riemspd.estimators.layout:Layout",
    "limits": "riemspd.estimators.screen:Limits",
    "scorer": "riemspd.estimators.scoring:_Scorer",
    "screen": "riemspd.estimators.screen:Screen",
    "whitening": "riemspd.estimators.whitening:Whitening",
    # The automatic estimators
    "link": "riemspd.estimators.auto.problems:Link",
    "passband": "riemspd.estimators.auto.passband:Passband",
    "readout": "riemspd.estimators.auto.decoder:Readout",
    "recipe": "riemspd.estimators.auto.features:Recipe",
    "regularization": "riemspd.estimators.auto.features:Regularization",
    "report": "riemspd.estimators.auto.report:Report",
    "view score": "riemspd.estimators.auto.report:ViewScore",
    "channel powers view": "riemspd.estimators.auto.views:ChannelPowers",
    "kernel view": "riemspd.estimators.auto.views:Gaussian",
    "tangent view": "riemspd.estimators.auto.views:Tangent",
    "waveform view": "riemspd.estimators.auto.views:Waveform",
    "evoked covariance view": "riemspd.estimators.auto.focused:Prototypes",
    "evoked response view": "riemspd.estimators.auto.focused:Evoked",
    "sources view": "riemspd.estimators.auto.focused:Sources",
    "spectral lines view": "riemspd.estimators.auto.focused:Lines",
}
