"""What users put together from riemspd's parts, each with the input to call it on."""

from copy import deepcopy

import torch
from sklearn.model_selection import GridSearchCV

from riemspd import Correlation, Grassmann, estimators, models, nn, signal
from tests.habits_support import normal, spd, volts
from tests.stored.sessions import matrices


class OwnNorm(nn.SPDBatchNorm):
    def __init__(self, factor):
        super().__init__(3, momentum=0.3)
        self.factor = torch.nn.Parameter(torch.tensor(factor))
        self.register_buffer("ridge", torch.eye(3) / 7, persistent=False)

    def forward(self, x):
        return self.factor * super().forward(x + self.ridge)


class OwnMDM(estimators.MDM):
    def __call__(self, x):
        return torch.from_numpy(self.transform(x))


class Search(GridSearchCV):
    def __call__(self, x):
        return torch.tensor(self.score(x, [0, 1] * 4))


TRUSTED = [OwnNorm, OwnMDM, Search]


def _edited():
    model = models.TSMNet(3, 2, 2, 3, 4, 2)
    model.classifier, model.note = torch.nn.Linear(3, 5), "edited"
    for layer in model.modules():
        if isinstance(layer, nn.DomainBatchNorm):
            layer.momentum = 0.4
    return model


def _stream():
    stream = signal.CausalFilter(100, [(8, 12), (12, 30)])
    stream(normal(3, 24))
    return stream


def record():
    """By name: the thing, its input, and its outputs in the next two calls."""
    torch.manual_seed(0)
    x, y = matrices(8, 0), [0, 1] * 4
    search = Search(estimators.MDM(), {"metric": ["LEM"]}, scoring=estimators.scorer("f1"), cv=2)
    things = {
        "edited": (_edited(), volts()),
        "layers": (torch.nn.Sequential(nn.TraceNorm(), nn.BiMap(3, 2), nn.LogEig()), spd()),
        "front end": (models.SPDNetAE(3, 2, (2,)).cov_frontend, volts()),
        "correlations": (
            nn.PrototypeClassifier(3, 2, Correlation("ECM").metric),
            signal.correlation(normal(3, 24)),
        ),
        "log-scaled": (
            nn.PrototypeClassifier(3, 2, Correlation("LSM").metric),
            signal.correlation(normal(3, 24)),
        ),
        "subspaces": (
            nn.PrototypeClassifier((3, 2), 2, Grassmann()),
            torch.linalg.qr(normal(3, 2)).Q,
        ),
        "own layer": (OwnNorm(1.5), spd()),
        "own estimator": (OwnMDM("LCM").fit(x, y), x),
        "search": (search.fit(x, y), x),
        "stream": (_stream(), normal(3, 24)),
    }
    return {name: (thing, x, outputs(deepcopy(thing), x)) for name, (thing, x) in things.items()}


def outputs(thing, x):
    """Two calls, since running statistics and filters change with the first."""
    call = thing if callable(thing) else thing.transform
    return [torch.as_tensor(call(x)).detach() for _ in range(2)]
