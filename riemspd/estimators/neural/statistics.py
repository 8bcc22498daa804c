"""A network's statistics, measured under the weights that it has now."""

import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from riemspd._torch import BatchNormBase
from riemspd.estimators.neural.examples import Batches, Examples, InOrder, batch_on
from riemspd.estimators.neural.network import Network
from riemspd.estimators.neural.seeding import Randomness
from riemspd.stats import domains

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


def thinned(rows: Tensor, count: int = ENOUGH) -> Tensor:
    """At most ``count`` of these rows, evenly spread."""
    return rows[domains.thinned(len(rows), count)]
