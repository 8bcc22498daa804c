"""spd_learn's models in a form that ``SPDClassifier`` trains exactly as it trains ours."""

import inspect

import spd_learn.models
import torch

from riemspd import models
from riemspd.models.published import Architecture

# What our estimator sets from the data, and so must be the same in both.
_SIZES = ("n_chans", "n_outputs", "input_type", "order", "lag", "n_filters", "n_freqs")
_SIZES += ("sfreq", "oct_min", "oct_max")


class SPDLearnModel(Architecture):
    """Its input has no unit, and its last layer is apart, so that each domain can be centred."""

    def __init__(self, ours):
        super().__init__(ours.n_chans, ours.n_outputs, "auto", None, None, ours.input_type)
        kind = getattr(spd_learn.models, type(ours).__name__)
        taken = inspect.signature(kind.__init__).parameters
        sizes = {k: v for k, v in ours.arguments.items() if k in _SIZES and k in taken}
        self.body = kind(**sizes | ({"dims": ours.dims} if "dims" in taken else {}))
        linear = [item for item in self.body.named_modules() if type(item[1]) is torch.nn.Linear]
        name, self.classifier = linear[-1]
        self.body.set_submodule(name, torch.nn.Identity())

    @classmethod
    def from_data(cls, data, name, **given):
        return cls(getattr(models, name).from_data(data, **given))

    def prepare(self, x):
        return (self.scale.covariances(x) if self.input_type == "cov" else self.scale(x)).float()

    def _embed(self, z):
        return self.body(z)
