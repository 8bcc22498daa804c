"""EEG to try things on, simulated or recorded, in one format."""

from riemspd.datasets.erp import make_erp
from riemspd.datasets.physionet import load_physionet_mi
from riemspd.datasets.simulation import make_motor_imagery
from riemspd.datasets.trials import MOTOR_CHANNELS, Trials

__all__ = ["MOTOR_CHANNELS", "Trials", "load_physionet_mi", "make_erp", "make_motor_imagery"]
