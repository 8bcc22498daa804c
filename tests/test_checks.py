"""When failures are raised, and what they leave behind."""

import threading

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
