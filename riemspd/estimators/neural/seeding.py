"""Random numbers that belong to one fit, whatever other threads draw."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from sklearn.utils import check_random_state

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()  # the thread that held it does not exist in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Randomness:
    """A ``generator`` for shuffling, and a state of torch's own for initial weights and dropout.

    Args:
        random_state: as in scikit-learn. If None, the seed is drawn from torch's generator.
        device: where dropout will run.
    """

    def __init__(self, random_state: Any, device: torch.device) -> None:
        if random_state is None:
            with _lock:
                self.seed = int(torch.randint(2**31 - 1, ()))
        else:
            self.seed = int(check_random_state(random_state).randint(2**31 - 1))
        self.generator = torch.Generator().manual_seed(self.seed)
        devices = {torch.device("cpu"), device}
        self.states = {
            d: torch.Generator(d).manual_seed(self.seed + 1).get_state() for d in devices
        }

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Make torch draw from this fit's state. Layers take no generator, so fits take turns."""
        with _lock:
            others = {device: _swap(device, state) for device, state in self.states.items()}
            try:
                yield
            finally:
                self.states = {device: _swap(device, state) for device, state in others.items()}


def _swap(device: torch.device, state: torch.Tensor) -> torch.Tensor:
    owner, place = (
        (torch, ()) if device.type == "cpu" else (torch.get_device_module(device), (device,))
    )
    old = owner.get_rng_state(*place)
    owner.set_rng_state(state, *place)
    return old
