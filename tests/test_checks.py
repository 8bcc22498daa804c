"""When failures are raised, and what they leave behind."""

import threading
from contextlib import nullcontext
from unittest import mock

import pytest
import torch

from riemspd import checks, deferred_checks
from tests.device_support import as_on_a_device


def step(state, change):
    checks.write(state, state + change)
    checks.refuse(torch.tensor(change) < 0, f"negative {change}")
    checks.settle()


def test_a_failed_step_and_those_after_it_change_nothing():
    state = torch.zeros(())
    with pytest.raises(ValueError, match="negative -4"), deferred_checks():
        for change in (1, 2, -4, 8, -16):
            step(state, change)
        assert state == 3
    assert state == 3


def test_a_long_block_holds_bounded_evidence_and_still_raises_the_first_failure():
    with pytest.raises(ValueError, match="second"), deferred_checks() as ledger:
        for i in range(1000):
            checks.refuse(torch.tensor(i > 7), "first")
            checks.refuse(torch.tensor(i > 5), "second", lambda: ValueError("second, in detail"))
        assert len(ledger.recent) + len(ledger.first) < 300


def test_a_public_call_that_raises_undoes_its_writes():
    state = torch.zeros(())
    with pytest.raises(ValueError, match="negative"):
        checks.checked(step)(state, -1)
    with pytest.raises(ValueError, match="negative"), as_on_a_device():
        checks.checked(step)(state, -1)
    assert state == 0


def test_a_noted_failure_is_raised_before_the_error_it_caused():
    with pytest.raises(ValueError, match="cause"), deferred_checks():
        checks.refuse(torch.tensor(True), "cause")
        raise RuntimeError("effect")


@pytest.mark.parametrize("block", [deferred_checks, torch.no_grad])
def test_handlers_rewrite_errors_now_or_later(block):
    with (
        pytest.raises(ValueError, match="^inner: plain, outer$"),
        block(),
        checks.explaining(lambda error: ValueError(f"{error}, outer")),
        checks.explaining(lambda error: ValueError(f"inner: {error}")),
    ):
        checks.refuse(torch.tensor([False, True]), "plain")


def test_deferring_holds_for_its_own_thread_alone():
    found = []
    with deferred_checks():
        thread = threading.Thread(target=lambda: found.append(checks.can_look(torch.ones(1))))
        thread.start()
        thread.join()
        assert found == [True] and not checks.can_look(torch.ones(1))


def as_in_a_capture():
    """The work is still done, so its results stand for those of a replay."""
    return mock.patch.object(checks, "capturing", lambda: True)


@pytest.mark.parametrize("around", [nullcontext, deferred_checks])
def test_a_captured_block_reads_nothing_and_raises_when_asked(around):
    state = torch.zeros(())
    with as_on_a_device() as counts, around(), as_in_a_capture(), deferred_checks() as ledger:
        checks.write(state, state + 1)
        checks.refuse(torch.tensor(True), "in the graph")
    assert counts.reads == 0 and state == 0
    with pytest.raises(ValueError, match="in the graph"):
        ledger.raise_first()


def test_a_capture_shares_no_checks_with_the_block_around_it():
    state = torch.zeros(())
    with as_on_a_device(), deferred_checks(), as_in_a_capture():
        step(state, -1)
    with as_on_a_device(), pytest.raises(ValueError, match="negative -2"), deferred_checks():
        step(state, -2)
        with as_in_a_capture():
            step(state, 4)
    assert state == 4


def test_an_eager_call_in_a_capture_names_the_remedy():
    with as_on_a_device(), as_in_a_capture(), pytest.raises(RuntimeError, match="deferred_checks"):
        checks.checked(step)(torch.zeros(()), 1)


@pytest.mark.parametrize("name", ["forward", "pullback", "refuse", "remember"])
def test_the_compiler_keeps_our_operators_out_of_cuda_graphs(name):
    assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.riemspd, name).default.tags
