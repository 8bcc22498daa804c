"""Published architectures, assembled from the layers of :mod:`riemspd.nn`.

``__all__`` lists the architectures. :class:`Model` is their base, and :class:`Data` describes
what one is to be trained on.
"""

from riemspd.models.base import Data as Data
from riemspd.models.base import Model as Model
from riemspd.models.eeg_spdnet import EEGSPDNet
from riemspd.models.graph_cspnet import GraphCSPNet
from riemspd.models.green import Green
from riemspd.models.matt import MAtt
from riemspd.models.phase_spdnet import PhaseSPDNet
from riemspd.models.spdnet import SPDNet
from riemspd.models.spdnet_ae import SPDNetAE
from riemspd.models.tensor_cspnet import TensorCSPNet
from riemspd.models.tsmnet import TSMNet

__all__ = [
    "EEGSPDNet",
    "GraphCSPNet",
    "Green",
    "MAtt",
    "PhaseSPDNet",
    "SPDNet",
    "SPDNetAE",
    "TSMNet",
    "TensorCSPNet",
]
