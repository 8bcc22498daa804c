"""A network's statistics, measured under the weights that it has now."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from riemspd._torch import BatchNormBase
from riemspd.estimators.domains import Groups
from riemspd.estimators.inputs import Trials
from riemspd.estimators.neural.examples import Batches, Examples, InOrder, batch_on
from riemspd.estimators.neural.network import Network
from riemspd.estimators.neural.seeding import Randomness

ENOUGH = 2048  # trials from which a statistic gains nothing by more


class _Replay(torch.nn.Module):
    """The head, in the form that ``update_bn`` calls."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.module = network, network.module

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.network.head(inputs["z"], inputs.get("ids"))


@torch.no_grad()
def measure_norms(
    network: Network, examples: Examples, batch_size: int, randomness: Randomness
) -> None:
    """Replace the batch norms' running statistics, which lag behind the weights."""
    device, norm = network.weight.device, network.norm
    own = set() if norm is None else set(norm.modules())
    if any(isinstance(m, BatchNormBase) and m not in own for m in network.module.modules()):
        sample = examples.sample(ENOUGH, randomness.generator)
        batches = Batches(sample, batch_size, randomness.generator)
        with randomness.lent():
            update_bn((batch_on(batch, device) for batch in batches), _Replay(network))
    measure_domains(network, examples)


@torch.no_grad()
def measure_domains(network: Network, examples: Examples) -> None:
    """Make the domain batch norm, if there is one, hold these examples' domains and no other."""
    device, norm = network.weight.device, network.norm
    network.module.eval()
    if norm is None:
        return
    norm.reset_running_stats()
    ids = None if examples.ids is None else examples.ids[examples.rows]
    for domain in [None] if ids is None else ids.unique():
        members = examples if domain is None else examples.only(ids == domain)
        batches = InOrder(members.only(thinned(torch.arange(len(members)))))
        inputs = (batch_on(batch, device)[0] for batch in batches)
        matrices = torch.cat([network.matrices(x["z"], x.get("ids")) for x in inputs])
        norm.measure(matrices, None if domain is None else domain.expand(len(matrices)))


@torch.no_grad()
def mean_features(network: Network, trials: Trials, groups: Groups) -> dict[Hashable, Tensor]:
    """The mean features of each domain's whitened trials, on the CPU."""
    means = {}
    for label, rows in groups.items():
        chunks = trials.subset(rows := thinned(rows))
        total = sum(network.features(network.prepare(chunk)).sum(0) for chunk in chunks)
        means[label] = torch.as_tensor(total).cpu() / len(rows)
    return means


@torch.no_grad()
def adapt_norm(
    network: Network, trials: Trials, ids: Tensor, rows: Tensor, memory: float | None = None
) -> None:
    """Add the whitened trials at ``rows`` to the statistics of the domain batch norm."""
    if len(rows) > ENOUGH:
        rows = torch.cat([thinned(rows[ids[rows] == domain]) for domain in ids[rows].unique()])

    def matrices(x: Tensor, ids: Tensor) -> Tensor:
        return network.matrices(network.prepare(x), ids)

    assert network.norm is not None
    found = trials.subset(rows).map(matrices, ids[rows]).to(network.weight.device)
    network.norm.adapt(found, ids[rows], memory=None if memory is None else round(memory))


def thinned(rows: Tensor, count: int = ENOUGH) -> Tensor:
    """At most ``count`` rows, spread by the golden ratio so as to follow no pattern of classes."""
    if len(rows) <= count:
        return rows
    order = (torch.arange(len(rows), dtype=torch.float64) * 0.6180339887498949 % 1).argsort()
    return rows[order[:count].sort().values]
