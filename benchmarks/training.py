"""The optimiser's step beside geoopt's, and batch norm by domain beside one norm for each."""

import geoopt
import torch
from spd_learn import modules

from benchmarks import inputs
from benchmarks.timing import OURS, Case
from riemspd import SPD, Stiefel, nn
from riemspd.optim import RiemannianAdam


def _optimizer_case(kind, count, n):
    def build(device):
        contestants = {
            OURS: (RiemannianAdam, {"Stiefel": Stiefel(), "SPD": SPD()}),
            "geoopt": (
                geoopt.optim.RiemannianAdam,
                {
                    "Stiefel": geoopt.Stiefel(canonical=False),
                    "SPD": geoopt.SymmetricPositiveDefinite(),
                },
            ),
        }
        start, steps = torch.eye(n, n if kind == "SPD" else n // 2, device=device), {}
        for who, (optimizer, manifolds) in contestants.items():
            weights = [
                geoopt.ManifoldParameter(start.clone(), manifolds[kind]) for _ in range(count)
            ]
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            steps[who] = optimizer(weights, lr=1e-5).step
        return steps

    return Case(f"Adam step, {count} {kind} weight(s) of size {n}", build, same_result=False)


def _domain_case(n_domains, count, n):
    def build(device):
        x = inputs.wishart(count, n=n).to(device).requires_grad_()
        domains = torch.arange(count, device=device) % n_domains
        ours = nn.DomainBatchNorm(n, n_iter=1).to(device)
        theirs = [modules.SPDBatchNormMeanVar(n, n_iter=1).to(device) for _ in range(n_domains)]

        def one_for_each():
            sum(norm(x[domains == d]).sum() for d, norm in enumerate(theirs)).backward()

        return {OURS: lambda: ours(x, domains).sum().backward(), "spd_learn": one_for_each}

    name = f"DomainBatchNorm of {n_domains} domain(s), {count:,} of {n}×{n}, backward"
    return Case(name, build, same_result=False)


def sweep():
    for kind in ("Stiefel", "SPD"):
        for count, n in ((1, 22), (12, 22), (1, 128)):
            yield _optimizer_case(kind, count, n)
    for n_domains in (1, 8):
        yield _domain_case(n_domains, 96, 19)
