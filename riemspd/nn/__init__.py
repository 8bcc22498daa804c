"""Layers on symmetric positive definite matrices."""

from riemspd.nn.frontends.convolution import (
    ChannelwiseFilterCov,
    SpatioTemporalCov,
    WindowedConvCov,
)
from riemspd.nn.frontends.covariance import CovLayer
from riemspd.nn.frontends.delay import PhaseDelay
from riemspd.nn.frontends.segments import SegmentCov
from riemspd.nn.frontends.wavelet import WaveletCov
from riemspd.nn.heads.classifiers import PrototypeClassifier, SPDLogisticRegression
from riemspd.nn.heads.rhop import RHOP, GaussianSPD
from riemspd.nn.heads.tangent import TangentSpace, Vech
from riemspd.nn.matrix.attention import SPDAttention
from riemspd.nn.matrix.bimap import BiMap, BiMapStack, TransposedBiMap
from riemspd.nn.matrix.graph import GraphBiMap, TimeFrequencyGraph
from riemspd.nn.matrix.pooling import FrechetPool, SPDResidual
from riemspd.nn.matrix.regularize import Shrinkage, SPDDropout, TraceNorm
from riemspd.nn.matrix.spectral import ExpEig, LogEig, ReEig
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.batchnorm import SPDBatchNorm, SPDBatchNormMean, SPDBatchNormMeanVar
from riemspd.nn.norms.distributed import statistics_over
from riemspd.nn.norms.domain_norm import DomainBatchNorm
from riemspd.nn.norms.moments import FeatureBatchNorm, RunningCenter
from riemspd.nn.norms.scale import Scale

__all__ = [
    "BiMap",
    "BiMapStack",
    "ChannelwiseFilterCov",
    "CovLayer",
    "DomainBatchNorm",
    "ExpEig",
    "FeatureBatchNorm",
    "FrechetPool",
    "GaussianSPD",
    "GraphBiMap",
    "LogEig",
    "ManifoldModule",
    "PhaseDelay",
    "PrototypeClassifier",
    "RHOP",
    "ReEig",
    "RunningCenter",
    "SPDAttention",
    "SPDBatchNorm",
    "SPDBatchNormMean",
    "SPDBatchNormMeanVar",
    "SPDDropout",
    "SPDLogisticRegression",
    "SPDResidual",
    "Scale",
    "SegmentCov",
    "Shrinkage",
    "SpatioTemporalCov",
    "TangentSpace",
    "TimeFrequencyGraph",
    "TraceNorm",
    "TransposedBiMap",
    "Vech",
    "WaveletCov",
    "WindowedConvCov",
    "statistics_over",
]
