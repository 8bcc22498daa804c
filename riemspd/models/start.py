"""Weights from which training starts: filters that only delay, and BiMaps on chosen sources."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from riemspd import linalg
from riemspd.models.base import Model
from riemspd.nn import BiMap, TransposedBiMap
from riemspd.signal import shrink

#: What the estimators give a model that learns filters, since filtered copies of a channel are
#: nearly dependent. It was chosen for TSMNet, on inner folds of motor imagery and SSVEP.
SHRINKAGE = 0.1

_CSP_SHRINKAGE = 0.01  # the best of 0.01, 0.1, 0.5 and 0.9 for SPDNetAE, on the same folds
_TILT = 0.01  # in radians; its square is ReEig's floor
_LEAST_OFFSET = 0.05  # of the mean, in any direction, so that a decoder's offset is definite


def sources(covariances: Iterable[Tensor], targets: Tensor) -> Tensor:
    """Orthonormal columns, of which the first k span the k best spatial filters, for every k.

    With M the mean of the shrunk covariances Cᵢ and Dⱼ = Σᵢ tᵢⱼ log(M^-½ Cᵢ M^-½), the filters are
    M^-½ times the leading eigenvectors of Σⱼ Dⱼ². This is CSP for two classes and SPoC for one
    target. The logarithm keeps loud trials from deciding.

    Args:
        covariances: chunks ``(trials, ..., C, C)``.
        targets: the centred t, ``(trials, k)``.

    >>> X = torch.tensor([[1.0, 1.0], [1.0, 9.0]]).diag_embed()
    >>> sources([X], torch.tensor([[-1.0], [1.0]]))[:, 0].abs().tolist()
    [0.0, 1.0]
    """
    matrices = shrink(linalg.widest(torch.cat(list(covariances))), _CSP_SHRINKAGE)
    sizes = linalg.mean_eigenvalue(matrices).real
    live = sizes > 0
    mean = linalg.add_identity(matrices, (~live).to(sizes)).div(sizes.where(live, 1)).mean(0)
    whitener = linalg.invsqrtm(mean)
    logs = linalg.logm(linalg.congruence(whitener, matrices.where(live, mean)))
    effects = torch.tensordot(targets.T.to(logs), logs, 1)
    _, directions = linalg.eigh(linalg.sym((effects @ effects).sum(0)))
    return linalg.orthonormalize(whitener @ directions.flip(-1))


def drops_channels(model: Model) -> bool:
    """Whether a BiMap has fewer outputs than the model has channels."""
    return any(bimap.out_features < model.n_chans for bimap in _bimaps(model))


def keep_leading(layers: nn.Module) -> None:
    """Make every BiMap in ``layers`` keep the top left corner of its padded input."""
    for bimap in _bimaps(layers):
        bimap.weight.copy_(torch.eye(*bimap.weight.shape[-2:]))


def keep_sources(layers: nn.Module, covariances: Iterable[Tensor], targets: Tensor) -> None:
    """Make a chain of BiMaps keep the best :func:`sources`, or all channels if there is room."""
    keep_leading(layers)
    bimaps = _bimaps(layers)
    if bimaps and min(bimap.out_features for bimap in bimaps) < bimaps[0].in_features:
        first = bimaps[0]
        basis = sources(covariances, targets)[..., : first.out_features]
        corner = first.weight[..., : basis.shape[-2], : basis.shape[-1]]
        corner.copy_(basis.view_as(corner))
    elif len(bimaps) > 1:
        # Padding that is cut off exactly is a saddle point, which training would never leave.
        for bimap in bimaps[1:]:
            bimap.weight.copy_(linalg.orthonormalize(bimap.weight + _TILT * bimap.weight.flip(-2)))


def invert_on_average(decoder: Sequence[TransposedBiMap], encoder: nn.Module, mean: Tensor) -> None:
    """Make a decoder put each source back along its pattern, and add what ``mean`` then lacks.

    A step's weight is the orthonormal matrix nearest to the patterns MW(WᴴMW)⁻¹ of the encoder's W.
    """
    means = [mean]
    for bimap in _bimaps(encoder):
        means.append(bimap(means[-1]))
    steps = zip(reversed(decoder), _bimaps(encoder), means, means[1:], strict=False)
    for step, bimap, outer, inner in steps:
        filters = bimap.split()[0]
        left, _, right = torch.linalg.svd(
            torch.linalg.solve(inner, filters.mH @ outer), full_matrices=False
        )
        back = (left @ right).mH
        step.weight.copy_(back if step.weight.shape == back.shape else back.mH)
        if step.offset is not None:
            whitened = linalg.congruence(back.mH @ linalg.invsqrtm(outer), inner)
            lacking = linalg.rectify(linalg.add_identity(-whitened, 1.0), _LEAST_OFFSET)
            step.offset.copy_(linalg.congruence(linalg.sqrtm(outer), lacking))


def delays(count: int, taps: int, lag: int) -> Tensor:
    """Filters ``(count, taps)`` that delay by 0, +lag, -lag, +2·lag and so on, or as far as fit."""
    places = torch.arange(count)
    steps = (places + 1) // 2 * torch.where(places % 2 == 1, 1, -1)
    center = (taps - 1) // 2
    lag = max(min(lag, center // max(count // 2, 1)), 1)
    return torch.eye(taps)[(center + lag * steps) % taps]


def copies(basis: Tensor, size: int, count: int) -> Tensor:
    """Weights ``(size, C, count)`` that pick each column's first copy, then its second..."""
    picked = torch.eye(size, count * len(basis)).to(basis).unflatten(1, (count, len(basis)))
    return basis @ picked.mT


def _bimaps(layers: nn.Module) -> list[BiMap]:
    return [layer for layer in layers.modules() if isinstance(layer, BiMap)]
