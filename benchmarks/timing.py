"""Time riemspd and its peers in turns, check that they agree, and print the ratio."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

OURS = "riemspd"
TURN = 0.01  # seconds that a contestant is timed for, at least, and as long again to warm it
LONG = 0.15  # a call of this many seconds gains nothing from warm caches
SLOW = 2  # a peer this many times slower than the fastest is timed only in the first round


@dataclass
class Case:
    """One piece of work. ``build(device)`` returns a function for riemspd and one for each peer."""

    name: str
    build: Callable[[torch.device], dict[str, Callable]]
    same_result: bool = True


@dataclass
class Result:
    case: Case
    ours: float
    peer: str
    theirs: float
    remarks: list[str] = field(default_factory=list)

    @property
    def ratio(self):
        return self.theirs / self.ours

    def __str__(self):
        return (
            f"| {self.case.name} | {self.ours * 1e3:.3g} | {self.peer} | {self.theirs * 1e3:.4g} "
            f"| {self.ratio:.{1 if self.ratio >= 2 else 2}f}× | {'; '.join(self.remarks)} |"
        )


HEADER = (
    "| Work | riemspd, ms | Fastest peer | Peer, ms | Ratio | Remarks |\n|---|--:|---|--:|--:|---|"
)


def _clock():
    """The time once an accelerator has done all that it was asked to."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def seconds(function, calls=1):
    start = _clock()
    for _ in range(calls):
        function()
    return (_clock() - start) / calls


def _settle():
    """Wait until the idle threads of the previous contestant's BLAS have stopped spinning."""
    for _ in range(40):
        busy = time.process_time()
        time.sleep(0.005)
        if time.process_time() - busy < 0.001:
            return


def _turn(function):
    """The time of a call, after as many calls to warm up."""
    _settle()
    calls, start = 0, _clock()
    while (spent := _clock() - start) < TURN:
        function()
        calls += 1
    return spent / calls if spent > LONG else seconds(function, calls)


def _agree(ours, theirs):
    ours, theirs = (
        x.numpy(force=True) if torch.is_tensor(x) else np.asarray(x) for x in (ours, theirs)
    )
    if ours.dtype.kind not in "fc":
        return np.array_equal(ours, theirs)
    tolerance = 1e-2 if ours.real.dtype == np.float32 else 1e-5
    return np.abs(ours - theirs.reshape(ours.shape)).max() <= tolerance * np.abs(ours).max()


def run(case, device, rounds=5):
    """The median time of each contestant over ``rounds`` turns."""
    functions, remarks = case.build(device), []
    expected = functions[OURS]()  # which also compiles
    times = {OURS: [_turn(functions[OURS])]}
    for name in list(functions)[1:]:
        try:
            _settle()
            start, found = _clock(), functions[name]()
            first = _clock() - start
            if case.same_result and not _agree(expected, found):
                remarks.append(f"{name} disagrees")
        except (RuntimeError, ValueError, TypeError, NotImplementedError) as error:
            remarks.append(f"{name} raises {type(error).__name__}")
            continue
        # On an accelerator, a first call may load libraries for any length of time.
        trusted = first > LONG and device.type == "cpu"
        times[name] = [first if trusted else _turn(functions[name])]
    peers = [name for name in times if name != OURS]
    if not peers:
        return Result(case, times[OURS][0], "none", float("nan"), remarks)

    fastest = min(times[name][0] for name in peers)
    peers = [name for name in peers if times[name][0] <= SLOW * fastest]
    for _ in range(min(rounds, 3) - 1 if fastest > 1 else rounds - 1):
        for name in (OURS, *peers):
            times[name].append(_turn(functions[name]))
    medians = {name: statistics.median(found) for name, found in times.items()}
    peer = min(peers, key=medians.get)
    return Result(case, medians[OURS], peer, medians[peer], remarks)
