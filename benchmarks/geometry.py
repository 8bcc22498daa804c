"""Matrix functions, signal functions and geometry, beside every peer that has them."""

import itertools
from functools import lru_cache, partial

import geoopt
import spd_learn.functional as sl
import torch
from pyriemann.geometry import base as pr_base
from pyriemann.geometry import distance, geodesic, mean, median, tangentspace

from benchmarks import inputs
from benchmarks.timing import OURS, Case
from riemspd import SPD, linalg

PYRIEMANN = {"AIRM": "riemann", "LEM": "logeuclid", "LCM": "logchol", "BW": "wasserstein"}
SPD_LEARN = {
    "AIRM": "airm",
    "LEM": "log_euclidean",
    "LCM": "log_cholesky",
    "BW": "bures_wasserstein",
}
METRICS = ("AIRM", "LEM", "LCM", "PEM", "BW")
DTYPES = {name: getattr(torch, name) for name in ("float32", "float64", "complex64", "complex128")}


def _functions():
    ops = geoopt.linalg
    yield "eigh", {OURS: lambda x: linalg.eigh(x)[0], "torch": lambda x: torch.linalg.eigh(x)[0]}
    yield "eigvalsh", {OURS: linalg.eigvalsh, "torch": torch.linalg.eigvalsh}
    yield "cholesky", {OURS: linalg.cholesky, "torch": torch.linalg.cholesky}
    for name, theirs, other in [
        ("logm", sl.matrix_log, ops.sym_logm),
        ("expm", sl.matrix_exp, ops.sym_expm),
        ("sqrtm", sl.matrix_sqrt, ops.sym_sqrtm),
        ("invsqrtm", sl.matrix_inv_sqrt, ops.sym_inv_sqrtm1),
    ]:
        peers = {"spd_learn": theirs.apply, "geoopt": other, "pyriemann": getattr(pr_base, name)}
        yield name, {OURS: getattr(linalg, name), **peers}
    powers = {OURS: linalg.powm, "spd_learn": sl.matrix_power.apply, "pyriemann": pr_base.powm}
    yield "powm", {name: lambda x, f=f: f(x, 0.3) for name, f in powers.items()}


def _metric(name):
    """Each operation takes points x and y, and a tangent vector u at x."""
    M, known = SPD(name), PYRIEMANN.get(name)
    ours = {
        "dist": lambda x, y, u: M.dist(x, y),
        "geodesic": lambda x, y, u: M.geodesic(0.3, x, y),
        "logmap": lambda x, y, u: M.logmap(x[0], y),
        "expmap": lambda x, y, u: M.expmap(x[0], u),
        "transp": lambda x, y, u: M.transp(x[0], y[0], u),
        "inner": lambda x, y, u: M.inner(x[0], u, y),
        "to_vector": lambda x, y, u: M.to_vector(y, x[0]),
        "mean": lambda x, y, u: M.mean(x),
        "median": lambda x, y, u: M.median(x),
        "cdist": lambda x, y, u: M.cdist(x),
    }
    if known is None:
        pyriemann = {
            "dist": lambda x, y, u: distance.distance_poweuclid(x, y, 0.5),
            "mean": lambda x, y, u: mean.mean_poweuclid(x, 0.5),
        }
    else:
        log, exp = (
            getattr(tangentspace, f"log_map_{known}"),
            getattr(tangentspace, f"exp_map_{known}"),
        )
        if name == "AIRM":
            log, exp = partial(log, C12=True), partial(exp, Cm12=True)
        pyriemann = {
            "dist": lambda x, y, u: getattr(distance, f"distance_{known}")(x, y),
            "geodesic": lambda x, y, u: geodesic.geodesic(x, y, 0.3, metric=known),
            "logmap": lambda x, y, u: log(y, x[0]),
            "expmap": lambda x, y, u: exp(u, x[0]),
            "mean": lambda x, y, u: getattr(mean, f"mean_{known}")(x),
            "cdist": lambda x, y, u: distance.pairwise_distance(x, metric=known),
        }
        if name != "BW":
            pyriemann["transp"] = lambda x, y, u: tangentspace.transport(
                u, x[0], y[0], metric=known
            )
            pyriemann["inner"] = lambda x, y, u: tangentspace.innerproduct(u, y, x[0], metric=known)
        if name == "AIRM":
            pyriemann["median"] = lambda x, y, u: median.median_riemann(x)
            pyriemann["to_vector"] = lambda x, y, u: tangentspace.tangent_space(y, x[0])
    peers = {"pyriemann": pyriemann, "spd_learn": _spd_learn(name), "geoopt": _geoopt(name)}
    for operation, function in ours.items():
        rivals = {peer: table[operation] for peer, table in peers.items() if operation in table}
        if rivals:
            yield f"{name} {operation}", {OURS: function, **rivals}


def _spd_learn(name):
    if name not in SPD_LEARN:
        return {}
    table = {
        "dist": lambda x, y, u: getattr(sl, f"{SPD_LEARN[name]}_distance")(x, y),
        "geodesic": lambda x, y, u: getattr(sl, f"{SPD_LEARN[name]}_geodesic")(x, y, 0.3),
    }
    if name == "AIRM":
        table["logmap"] = lambda x, y, u: sl.log_map_airm(x[0], y)
        table["expmap"] = lambda x, y, u: sl.exp_map_airm(x[0], u)
        table["transp"] = lambda x, y, u: sl.parallel_transport_airm(u, x[0], y[0])
    if name == "LCM":
        table["mean"] = lambda x, y, u: sl.log_cholesky_mean(x)
    return table


def _geoopt(name):
    if name != "AIRM":
        return {}
    M = geoopt.SymmetricPositiveDefinite()
    return {
        "dist": lambda x, y, u: M.dist(x, y),
        "logmap": lambda x, y, u: M.logmap(x[0], y),
        "expmap": lambda x, y, u: M.expmap(x[0], u),
        "transp": lambda x, y, u: M.transp(x[0], y[0], u),
        "inner": lambda x, y, u: M.inner(x[0], u, y),
    }


OPERATIONS = {
    name: {who: lambda x, y, u, f=f: f(x) for who, f in functions.items()}
    for name, functions in _functions()
} | dict(itertools.chain(*map(_metric, METRICS)))


def _with_backward(function, arguments):
    leaves = [x.detach().requires_grad_() for x in arguments]
    value = function(*leaves)
    torch.autograd.grad(value.sum(), leaves, allow_unused=True)
    return value


@lru_cache(maxsize=2)
def _arguments(count, n, dtype, data):
    torch.manual_seed(0)
    make = partial(inputs.eeg if data == "EEG" else inputs.wishart, count or 1, n=n)
    x, y = (make(dtype=DTYPES[dtype]) for _ in range(2))
    u = SPD().logmap(x[0], y) / (8 * n)
    return (x, y, u) if count else (x[0], y[0], u[0])


def case(operation, count, n, dtype, *, data="wishart", mode="tensors"):
    """``mode`` is "tensors", "NumPy" or "backward". pyRiemann is tried on both kinds of array.

    A ``count`` of None gives matrices with no batch dimension.
    """

    def build(device):
        x, y, u = (a.to(device) for a in _arguments(count, n, dtype, data))
        arguments = (linalg.logm(x) if operation == "expm" else x, y, u)
        arrays = [a.cpu().numpy() for a in arguments]
        functions = {}
        for name, f in OPERATIONS[operation].items():
            if mode == "backward":
                functions[name] = partial(_with_backward, f, arguments)
            elif name == OURS:
                functions[name] = partial(
                    f, *(arrays if mode == "NumPy" and x.is_cpu else arguments)
                )
            else:
                functions[name] = partial(f, *arguments)
                if name == "pyriemann":
                    functions["pyriemann (NumPy)"] = partial(f, *arrays)
        return functions

    details = [
        f"{count:,} of {n}×{n}" if count else f"one {n}×{n}",
        dtype,
        data != "wishart" and data,
        mode != "tensors" and mode,
    ]
    return Case(", ".join([operation, *filter(None, details)]), build)


def highlights():
    for n in (8, 19, 22, 30, 36, 64, 128):
        yield case("eigh", 2048 if n <= 36 else 1024, n, "float32")
    for name in METRICS:
        yield case(f"{name} dist", 2048, 22, "float64")
    yield case("AIRM mean", 512, 22, "float64")
    yield case("AIRM median", 512, 22, "float64")
    yield case("AIRM cdist", 128, 22, "float64")


def pairs():
    """One distance, the first thing that anyone tries."""
    for n, mode, name in itertools.product((3, 8, 22, 32, 64), ("NumPy", "tensors"), METRICS):
        yield case(f"{name} dist", None, n, "float64", mode=mode)


def large():
    """Few matrices with many rows, as in fMRI atlases and MEG helmets."""
    for count, n in ((20, 116), (200, 116), (30, 160), (60, 200), (20, 306)):
        for operation in ("AIRM dist", "AIRM mean", "LEM dist", "LEM mean"):
            yield case(operation, count, n, "float64")


def hermitian():
    """Cross-spectra."""
    yield case("eigh", 2048, 22, "complex64")
    for name in METRICS:
        yield case(f"{name} dist", 2048, 22, "complex128")
    yield case("AIRM geodesic", 2048, 22, "complex128")
    yield case("AIRM mean", 512, 22, "complex128")


def sweep():
    """Every operation at sizes that no choice in the library was tuned to."""
    variants = [
        (1, 21, "float64", {"mode": "NumPy"}),
        (1, 3, "float32", {}),
        (7, 19, "float32", {"mode": "backward"}),
        (45, 30, "float64", {}),
        (700, 21, "float32", {"mode": "backward"}),
        (100_000, 2, "float64", {"mode": "NumPy"}),
        (150, 100, "float32", {}),
        (12, 256, "float64", {}),
    ]
    if inputs.DATA.is_dir():
        variants += [(900, 21, "float64", {"data": "EEG"}), (200, 64, "float32", {"data": "EEG"})]
    for (count, n, dtype, options), operation in itertools.product(variants, OPERATIONS):
        if "cdist" in operation:
            count = min(count, 2000 // n)
        if "median" in operation:  # the peer takes minutes at the larger sizes
            continue
        if count > 1 or not ("cdist" in operation or "mean" in operation):
            yield case(operation, count, n, dtype, **options)
