"""Running the laws under hypothesis."""

import hypothesis
import torch

from riemspd.manifolds import MetricLike, as_manifold
from riemspd.testing.laws import LAWS
from riemspd.testing.sample import LawViolation, Sample, samples


def laws_for(geometry: MetricLike) -> list[str]:
    """The names of the laws that apply to a metric or manifold.

    >>> from riemspd import Stiefel
    >>> laws_for(Stiefel())[:2]
    ['distance_axioms', 'exp_and_log_are_inverse']
    """
    translates = as_manifold(geometry).can_translate
    return [name for name, law in LAWS.items() if translates or not law.translates]


def check_law(
    name: str,
    geometry: MetricLike,
    *,
    dtype: torch.dtype = torch.float64,
    size: tuple[int, int] | None = None,
    settings: hypothesis.settings | None = None,
) -> None:
    """Check one law, as :func:`check_laws` does. For one test a law, parametrise over ``laws_for``.

    >>> check_law("transport_is_isometry", "LCM")
    """
    manifold = as_manifold(geometry)
    if name not in laws_for(manifold):
        raise ValueError(f"name must be one of {', '.join(laws_for(manifold))}; got {name!r}.")
    law = LAWS[name]

    @hypothesis.settings(
        settings,
        deadline=None,
        database=None,  # every law and metric would share this function's entry
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(samples(manifold, dtype, law.near_origin, size))
    def holds(sample: Sample) -> None:
        try:
            law.check(manifold, sample)
        except LawViolation as error:
            raise LawViolation(f"{name}: {error}") from None
        except Exception as error:
            raise LawViolation(f"{name}: raised {type(error).__name__}: {error}") from error

    holds()


def check_laws(
    geometry: MetricLike,
    *,
    dtype: torch.dtype = torch.float64,
    size: tuple[int, int] | None = None,
    settings: hypothesis.settings | None = None,
) -> None:
    """Check that a metric or manifold obeys every law in ``LAWS`` that applies to it.

    The cases have sizes 1 to 5, scales from 1e-26 to 1e12, repeated eigenvalues, and condition
    numbers κ up to eps^(−1/5). Each may err by 32·n·eps·κ·(κ + log of its scale), relatively.

    Args:
        geometry: a ``Metric``, its name, or any ``Manifold``.
        dtype: the precision to check, real or complex.
        size: the ``(n, p)`` of the points, for a manifold that allows only some.
        settings: hypothesis settings, such as ``max_examples``. By default, the current profile.

    Raises:
        LawViolation: listing each broken law with the size of its error. Its cause holds the
            smallest failing case of each.

    >>> check_laws("LEM", settings=hypothesis.settings(max_examples=2))
    """
    manifold, violations = as_manifold(geometry), []
    for name in laws_for(manifold):
        try:
            check_law(name, manifold, dtype=dtype, size=size, settings=settings)
        except LawViolation as violation:
            violations.append(violation)
    if violations:
        summary = f"{manifold} breaks {len(violations)} of {len(laws_for(manifold))} laws:"
        cases = ExceptionGroup("the failing cases", violations)
        raise LawViolation("\n  ".join([summary, *map(str, violations)])) from cases
