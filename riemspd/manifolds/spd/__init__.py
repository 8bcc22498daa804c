"""The manifold of positive definite matrices, and its metrics, one file each."""

from riemspd.manifolds.spd.airm import AIRM
from riemspd.manifolds.spd.bw import BW
from riemspd.manifolds.spd.lcm import LCM
from riemspd.manifolds.spd.lem import LEM
from riemspd.manifolds.spd.manifold import SPD
from riemspd.manifolds.spd.pem import PEM

__all__ = ["AIRM", "BW", "LCM", "LEM", "PEM", "SPD"]
