"""Covariances shrunk towards a multiple of the identity, or of the channels' typical variances.

The amounts that the data choose involve fourth powers, so they are computed in units of the mean
eigenvalue: in tesla, float32 would underflow.
"""

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.signal.covariances import covariance
from riemspd.signal.series import as_signals, center, in_chunks, takes_unequal_lengths


def shrink(
    x: linalg.TensorLike, amount: Tensor | float, amplitudes: linalg.TensorLike | None = None
) -> Tensor:
    """(1 - a)X + a(tr X / n)I for covariances ``(..., n, n)``. It keeps the trace.

    Args:
        x: the covariances, which may be singular or complex.
        amount: the share a, from 0 to 1: a number, or a tensor shaped ``(..., 1, 1)``.
        amplitudes: as for :func:`oas`.

    >>> shrink([[4, 0], [0, 0]], 0.5).tolist()
    [[3.0, 0.0], [0.0, 1.0]]
    """
    x = linalg.as_tensor(x)
    linalg.check_square(x)
    if not isinstance(amount, Tensor) and not 0 <= amount <= 1:
        raise ValueError(f"amount must be between 0 and 1, got {amount}.")
    if amplitudes is not None:
        amplitudes = _as_amplitudes(amplitudes, x)
        return _in_signal_units(shrink(standardize(x, amplitudes), amount), amplitudes)
    if not isinstance(amount, Tensor) and amount == 0:
        return x
    shrunk = x * (1 - amount)
    linalg.diagonal(shrunk).add_((amount * linalg.mean_eigenvalue(x))[..., 0])
    return shrunk


@takes_unequal_lengths
@checks.checked
@linalg.full_precision
def oas(x: linalg.TensorLike, amplitudes: linalg.TensorLike | None = None) -> Tensor:
    """Oracle approximating shrinkage, as scikit-learn's: ``(..., C, T)`` to ``(..., C, C)``.

    With S the :func:`covariance` and μ = tr S / C, this is (1 - a)S + aμI for
    a = min(1, (‖S‖² + (tr S)²) / ((T + 1)‖S - μI‖²)).

    Args:
        x: the signals, or a list of trials of any lengths.
        amplitudes: each channel's typical standard deviation, ``(..., C)``. With D their diagonal
            matrix the result is D·oas(D⁻¹x)·D, so a loud channel does not drown the others. A
            channel that is flat in a trial then counts as uncorrelated and of typical size, as
            does one of amplitude 0 in every trial.

    >>> oas([[1, 3], [0, 4]]).tolist()
    [[2.5, 0.0], [0.0, 2.5]]
    >>> oas([[1, 3], [0, 4]], amplitudes=[1, 2]).tolist()
    [[1.0, 0.0], [0.0, 4.0]]
    """
    x = as_signals(x, min_samples=2)
    return shrink_by_oas(covariance(x), x, amplitudes)


def shrink_by_oas(s: Tensor, x: Tensor, amplitudes: linalg.TensorLike | None) -> Tensor:
    """:func:`oas` of signals whose covariance ``s`` is known."""
    if amplitudes is None:
        return shrink(s, oas_amount(s, x.shape[-1]))
    amplitudes = _as_amplitudes(amplitudes, s)
    s = standardize(s, amplitudes)
    return _in_signal_units(shrink(s, oas_amount(s, x.shape[-1])), amplitudes)


@takes_unequal_lengths
@checks.checked
@linalg.full_precision
def ledoit_wolf(x: linalg.TensorLike, amplitudes: linalg.TensorLike | None = None) -> Tensor:
    """Ledoit-Wolf shrinkage, as scikit-learn's: ``(..., C, T)`` to ``(..., C, C)``.

    With S the :func:`covariance`, μ = tr S / C and xₜ the centred samples, this is
    (1 - a)S + aμI for a = min(1, (mean ‖xₜ‖⁴ - ‖S‖²) / (T‖S - μI‖²)).

    Args:
        x: the signals, or a list of trials of any lengths.
        amplitudes: as for :func:`oas`.

    >>> ledoit_wolf(torch.randn(5, 8, 4)).shape
    torch.Size([5, 8, 8])
    """
    x = as_signals(x, min_samples=2)
    return shrink_by_ledoit_wolf(covariance(x), x, amplitudes)


def shrink_by_ledoit_wolf(s: Tensor, x: Tensor, amplitudes: linalg.TensorLike | None) -> Tensor:
    """:func:`ledoit_wolf` of signals whose covariance ``s`` is known."""
    if amplitudes is None:
        return shrink(s, ledoit_wolf_amount(s, x))
    amplitudes = _as_amplitudes(amplitudes, s)
    s = standardize(s, amplitudes)
    return _in_signal_units(shrink(s, ledoit_wolf_amount(s, x, amplitudes)), amplitudes)


def standardize(s: Tensor, amplitudes: Tensor) -> Tensor:
    """The covariances of signals over their amplitudes, with 1 for a flat channel's variance."""
    factors = _reciprocal(amplitudes)
    s = linalg.sym(s * factors[..., None] * factors[..., None, :])
    flat = linalg.diagonal(s) == 0
    # A trial that is flat throughout stays zero, for the next step to refuse.
    return s + torch.diag_embed(flat & ~flat.all(-1, keepdim=True))


def oas_amount(s: Tensor, n_samples: int) -> Tensor:
    """The share ``(..., 1, 1)`` by which OAS shrinks covariances of so many samples."""
    s = s / _unit(s)
    trace = linalg.mean_eigenvalue(s) * s.shape[-1]
    return _amount(s, (_squared_norm(s) + trace.square()) / (n_samples + 1))


def ledoit_wolf_amount(s: Tensor, x: Tensor, amplitudes: Tensor | None = None) -> Tensor:
    """The share by which Ledoit and Wolf shrink ``s``, the covariance of x over the amplitudes."""
    if amplitudes is None:
        energy = in_chunks(lambda chunk: center(chunk).square().sum(-2, keepdim=True), x)
    else:
        energy = (center(x) * _reciprocal(amplitudes)[..., None]).square().sum(-2, keepdim=True)
        # What standardize gave the flat channels.
        energy = energy + (linalg.mean_eigenvalue(s) * s.shape[-1] - energy.mean(-1, keepdim=True))
    unit = _unit(s)
    s, fourth_moment = s / unit, (energy / unit).square().mean(-1, keepdim=True)
    return _amount(s, (fourth_moment - _squared_norm(s)) / x.shape[-1])


def _amount(s: Tensor, error: Tensor) -> Tensor:
    """``error`` / ‖S - μI‖², kept within [0, 1]."""
    distance = _squared_norm(linalg.add_identity(s, -linalg.mean_eigenvalue(s)))
    partial = (error < distance) & (distance > 0)
    return torch.where(partial, error.clamp(min=0) / torch.where(partial, distance, 1), 1)


def _unit(s: Tensor) -> Tensor:
    """The mean eigenvalue, or 1 for a trial that is flat. No result depends on its gradient."""
    mean = linalg.mean_eigenvalue(s).detach()
    return torch.where(mean > 0, mean, 1)


def _squared_norm(s: Tensor) -> Tensor:
    return s.square().sum((-2, -1), keepdim=True)


def _as_amplitudes(amplitudes: linalg.TensorLike, s: Tensor) -> Tensor:
    values = linalg.as_tensor(amplitudes).to(s.device, s.real.dtype)
    if values.shape[-1:] != s.shape[-1:]:
        raise ValueError(
            f"Expected amplitudes shaped (..., {s.shape[-1]}), one for each channel, got "
            f"{tuple(values.shape)}."
        )
    checks.refuse(~values.isfinite() | (values < 0), "amplitudes must be finite and at least 0.")
    return values


def _reciprocal(amplitudes: Tensor) -> Tensor:
    live = amplitudes > 0
    return live / torch.where(live, amplitudes, 1)


def _in_signal_units(s: Tensor, amplitudes: Tensor) -> Tensor:
    """Undo :func:`standardize`. A channel without an amplitude takes the smallest of the others."""
    live = amplitudes > 0
    smallest = torch.where(live, amplitudes, amplitudes.amax(-1, keepdim=True)).amin(-1, True)
    amplitudes = torch.where(live, amplitudes, smallest)
    return s * (amplitudes[..., None] * amplitudes[..., None, :])
