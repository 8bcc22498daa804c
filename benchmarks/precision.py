"""Print the accuracy of riemspd and its peers against mpmath, as Markdown.

Run ``python -m benchmarks.precision``.
"""

import math
import re
import warnings

import geoopt
import torch
from geoopt.linalg import batch_linalg
from pyriemann.geometry import base, distance
from spd_learn import functional

from benchmarks import oracle
from benchmarks.oracle import Matrix, exact, neighbour, relative_error, rotated, rounded, spread
from riemspd import SPD, linalg

N, DRAWS, BATCH = 8, 5, 16
PEERS = ("geoopt", "spd_learn", "pyRiemann")
CONDITIONS = {torch.float32: (1e4, 1e6), torch.float64: (1e8, 1e12)}

# riemspd, then each of PEERS. All are given tensors.
FUNCTIONS = {
    "logm": (linalg.logm, batch_linalg.sym_logm, functional.matrix_log.apply, base.logm),
    "sqrtm": (linalg.sqrtm, batch_linalg.sym_sqrtm, functional.matrix_sqrt.apply, base.sqrtm),
    "invsqrtm": (
        linalg.invsqrtm,
        batch_linalg.sym_inv_sqrtm1,
        functional.matrix_inv_sqrt.apply,
        base.invsqrtm,
    ),
}
DISTANCES = {
    "AIRM": (
        geoopt.SymmetricPositiveDefinite().dist,
        functional.airm_distance,
        distance.distance_riemann,
    ),
    "LEM": (
        geoopt.SymmetricPositiveDefinite("LEM").dist,
        functional.log_euclidean_distance,
        distance.distance_logeuclid,
    ),
    "LCM": (None, functional.log_cholesky_distance, distance.distance_logchol),
    "PEM": (None, None, lambda x, y: distance.distance_poweuclid(x, y, 0.5)),
    "BW": (None, functional.bures_wasserstein_distance, distance.distance_wasserstein),
}


def draw(kind, dtype):
    """A pair of matrices of a kind: a name, then a condition number and a scale."""
    name, condition, scale = kind
    values = (oracle.clusters if name == "repeated eigenvalues" else spread)(N, condition)
    x, y = (scale * rotated(values.expand(2, N))).to(dtype)
    return x, neighbour(x, 1e-5) if name == "close pair" else y


def kinds(dtype):
    return [
        ("κ = 10", 10, 1),
        *((f"κ = 1e{math.log10(c):.0f}", c, 1) for c in CONDITIONS[dtype]),
        ("scale 1e-12", 10, 1e-12),
        ("scale 1e-26", 10, 1e-26),
        ("scale 1e12", 10, 1e12),
        ("repeated eigenvalues", 10, 1),
        ("close pair", 10, 1),
    ]


def trial(name, kind, dtype):
    """Inputs, weights for the result, and the exact result and gradient."""
    x, y = draw(kind, dtype)
    if name in DISTANCES:
        return (x, y), 1, *oracle.distance(name, Matrix(x), Matrix(y))
    reference, matrix = oracle.FUNCTIONS[name], Matrix(x)
    value = rounded(reference(matrix))
    weights = (rotated(torch.randn(N)) / value.abs().max()).to(dtype)
    return (x,), weights, value, rounded(reference.gradient(matrix, exact(weights)))


def errors(function, inputs, weights, value, slope):
    """Of the value and of the gradient in the first input, infinite for NaN or an exception."""
    # A lone matrix and a large batch, which take different paths in riemspd.
    worst = [0.0, 0.0]
    for count in (1, BATCH):
        x, *rest = (a.repeat(count, 1, 1) for a in inputs)
        found = [math.inf, math.inf]
        try:
            untracked = function(x, *rest)  # which may take yet another
            result = function(x.requires_grad_(), *rest)
            found[0] = max(relative_error(one[0], value) for one in (untracked, result))
            (to_x,) = torch.autograd.grad((weights * result).sum(), x)
            found[1] = relative_error((to_x[0] + to_x[0].T) / 2, slope)
        except (ValueError, RuntimeError):
            pass
        worst = list(map(max, worst, found))
    return worst


def figure(error):
    if error == math.inf:
        return "**fails**"
    text = re.sub(r"e\+00|\+0?|(?<=-)0", "", f"{error:.0e}")
    return f"**{text}**" if error >= 0.095 else text


def cell(function, trials):
    if function is None:
        return "–"
    worst = map(max, zip(*(errors(function, *one) for one in trials), strict=True))
    return " / ".join(map(figure, worst))


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def accuracy_table(dtype):
    contenders = FUNCTIONS | {name: (SPD(name).dist, *peers) for name, peers in DISTANCES.items()}
    rows = []
    for name, functions in contenders.items():
        for kind in kinds(dtype)[: None if name in DISTANCES else -1]:
            trials = [trial(name, kind, dtype) for _ in range(DRAWS)]
            label = f"{name} `dist`" if name in DISTANCES else f"`{name}`"
            rows.append([label, kind[0], *(cell(function, trials) for function in functions)])
    return table(["Function", "Input", "riemspd", *PEERS], rows)


def refusals(function, matrices):
    """How often ``function`` refuses them, each being tried alone and in a large batch."""
    refused = 0
    for x in matrices:
        for count in (1, BATCH):
            try:
                function(x.expand(count, -1, -1))
            except linalg.MatrixError:
                refused += 1
    return refused


def refusal_table(draws=250, sizes=(3, 8, 22, 64)):
    rows = []
    for dtype, (_, condition) in CONDITIONS.items():
        label = str(dtype).removeprefix("torch.")
        inputs = {
            k: [oracle.singular_covariances(k, draws, n, dtype) for n in sizes]
            for k in oracle.SINGULAR
        }
        for name, shape in (("even spectrum", spread), ("two clusters", oracle.clusters)):
            stacks = [rotated(shape(n, condition).expand(draws, n)).to(dtype) for n in sizes]
            inputs[f"definite, κ = 1e{math.log10(condition):.0f}, {name}"] = stacks
        for kind, stacks in inputs.items():
            counts = [sum(refusals(f, x) for x in stacks) for f in (linalg.cholesky, linalg.logm)]
            rows.append([label, kind, *(f"{c} of {2 * draws * len(sizes)}" for c in counts)])
    return table(["dtype", "Matrices", "Refused by `cholesky`", "Refused by `logm`"], rows)


def main():
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    for dtype in CONDITIONS:
        print(f"## Errors in {str(dtype).removeprefix('torch.')}\n\n{accuracy_table(dtype)}\n")
    print(f"## Singular matrices\n\n{refusal_table()}")


if __name__ == "__main__":
    main()
