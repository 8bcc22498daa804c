"""Training steps, optimiser included, and predictions, beside spd_learn's."""

from functools import partial

import spd_learn.models
import torch
from torch.nn.functional import cross_entropy

from benchmarks import inputs, peers
from benchmarks.timing import OURS, Case
from riemspd import deferred_checks, linalg, models, nn
from riemspd.optim import RiemannianAdam

CLASSES = 4
NAMES = ["GraphCSPNet", "TensorCSPNet", "SPDNet", "TSMNet", "EEGSPDNet", "PhaseSPDNet", "Green"]
NAMES += ["MAtt", "SPDNetAE", "RHOP", "SPDNet on signals"]


def contest(name, trials, chans, samples):
    """The input, and for each contestant its module and the function that runs it."""
    sizes = {"n_chans": chans, "n_outputs": CLASSES}
    if name == "GraphCSPNet":
        signals = torch.randn(trials, 9, chans, samples)
        ours = models.GraphCSPNet(**sizes).fit_graph(signals)
        rivals = {
            f"spd_learn ({how})": peers.GraphCSPNet(ours.graph.adjacency, ours.dims, CLASSES, how)
            for how in ("cayley", "householder")
        }
        return ours.covariances(signals), {
            OURS: (ours, ours.forward_covariances),
            **{who: (module, module) for who, module in rivals.items()},
        }
    if name == "SPDNetAE":
        dims = (chans * 3 // 4, chans * 3 // 8)
        ours = models.SPDNetAE(**sizes, bimap_dims=dims, input_type="cov")
        theirs = peers.SPDNetAE(chans, CLASSES, dims)

        def logits_and_loss(x):
            code = ours.encode(x)
            return ours.classify(code), ours.reconstruction_loss(x, ours.decode(code))

        return inputs.wishart(trials, n=chans), {
            OURS: (ours, logits_and_loss),
            "spd_learn": (theirs, theirs),
        }

    if name == "RHOP":
        x, pair = torch.randn(trials, samples // 10, 3 * chans), (nn.RHOP, peers.RHOP)
        sizes = {"in_features": 3 * chans}
    else:
        x = torch.randn(trials, *[9] * (name == "TensorCSPNet"), chans, samples)
        pair = [getattr(library, name.split()[0]) for library in (models, spd_learn.models)]
    if name == "SPDNet":
        x, sizes["input_type"] = inputs.wishart(trials, n=chans), "cov"
    if name == "Green":
        sizes["sfreq"] = 100
    if name == "PhaseSPDNet":
        sizes |= {"order": 2, "lag": 3}
    if name == "TensorCSPNet":
        sizes["dims"] = (chans, *[round(36 * chans / 22)] * 2, chans)
    ours, theirs = (make(**sizes) for make in pair)
    return x, {OURS: (ours, ours), "spd_learn": (theirs, theirs)}


def training_step(who, module, run, x):
    optimizer = (RiemannianAdam if who == OURS else partial(torch.optim.Adam, fused=True))(
        module.parameters(), lr=1e-3
    )
    labels = torch.arange(len(x), device=x.device) % CLASSES

    def step():
        optimizer.zero_grad()
        output = run(x)
        logits, penalty = output if isinstance(output, tuple) else (output, 0)
        (cross_entropy(logits, labels) + penalty).backward()
        optimizer.step()

    # On a GPU, the step's checks are then read back once, at its end.
    return deferred_checks()(step) if who == OURS and not x.is_cpu else step


def captured_step(who, module, run, x):
    """Our step as a CUDA graph. The peer's cannot be one, since torch's eigh waits for the GPU."""
    step = training_step(who, module, run, x)
    if who != OURS:
        return step
    graph = torch.cuda.CUDAGraph()
    with linalg.use_backend("triton"):
        step()
        with torch.cuda.graph(graph), deferred_checks() as checks:
            step()

    def replay(step=step):  # which keeps the tensors of the graph alive
        graph.replay()
        checks.raise_first()

    return replay


def prediction(who, module, run, x):
    training_step(who, module, run, x)()
    module.eval()
    return torch.no_grad()(partial(run, x[:1]))


def case(name, trials, chans, samples, work=training_step):
    def build(device):
        torch.manual_seed(0)
        x, contestants = contest(name, trials, chans, samples)
        return {
            who: work(who, module.to(device), run, x.to(device))
            for who, (module, run) in contestants.items()
        }

    what = f"{'captured ' * (work is captured_step)}step, {trials} trials"
    what = "one prediction" if work is prediction else what
    size = f"{chans}×{chans}" if name in ("SPDNet", "SPDNetAE") else f"{chans}×{samples}"
    if name == "RHOP":
        size = f"{samples // 10} tokens of {3 * chans}"
    return Case(f"{name} {what}, {size}", build, same_result=False)


def highlights():
    for name in NAMES:
        yield case(name, 32 if name == "TensorCSPNet" else 64, 22, 1000)


def short_trials():
    for name in ("SPDNet on signals", "TSMNet", "MAtt"):
        for trials in (56, 64, 72):
            yield case(name, trials, 22, 512)


def sweep():
    yield from short_trials()
    for name in NAMES:
        for size in ((48, 19, 480), (80, 26, 750), (32, 8, 256), (12, 21, 480)):
            yield case(name, *size)
        yield case(name, 8, 22, 1000, prediction)
