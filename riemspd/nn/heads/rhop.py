"""Second-order pooling of a transformer's tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import SPD, Metric
from riemspd.nn.inputs import as_mask, check_range, check_sizes
from riemspd.nn.module import ManifoldModule
from riemspd.signal.series import known_finite

_FEW_ENTRIES = 2**19
_ONE_THREAD = 2**18  # NumPy wakes threads of its own for a product of more terms


@dataclass
class _Gaussian(linalg.Operation):
    """The matrix of :class:`GaussianSPD` in float64, with one large product for the gradient."""

    alpha: float
    beta: float
    eps: float

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        x = linalg.widest(inputs[0])
        count, freedom = _counts(*inputs)
        total = x.sum(-2, keepdim=True)
        if not known_finite(total):
            _refuse_sequences(
                ~total.isfinite().all(-1)[..., 0],
                "The tokens have a NaN or infinite value in {}. If it is padding, pass a mask.",
            )
        mean = total / count
        centered = x - mean
        # Against the uncentred tokens, whose padding is zero.
        covariance = _thin_product(centered.mT, x).div_(freedom)
        linalg.diagonal(covariance).add_(self.eps)
        row = F.pad(mean, (0, 1), value=self.alpha / self.beta)
        gaussian = torch.addcmul(F.pad(covariance, (0, 1, 0, 1)), row.mT, row, value=self.beta)
        return gaussian, (centered, row)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> linalg.Gradients:
        *inputs, centered, row = saved
        count, freedom = _counts(*inputs)
        twice, dtype = (grad + grad.mT)[..., :-1], inputs[0].dtype
        shift = _thin_product(row, twice).mul_(self.beta / count)
        # With few tokens, the slope is about 1/ε across them, and this product cancels it.
        to_tokens = _thin_product(centered, twice[..., :-1, :] / freedom).to(dtype)
        return to_tokens.add_(shift.to(dtype)), *[None] * len(inputs[1:])

    def reference(self, *inputs: Tensor) -> Tensor:
        return self.forward(False, *inputs)[0]


def _thin_product(a: Tensor, b: Tensor) -> Tensor:
    """AB. At RHOP's sizes NumPy's float64 product on one thread beats torch's on two."""
    on_host = checks.can_look(a) and not linalg.differentiable(a, b)
    if on_host and a.numel() <= _FEW_ENTRIES and a.shape[-2] * b.shape[-2:].numel() < _ONE_THREAD:
        return torch.from_numpy(a.numpy() @ b.numpy())
    return linalg.matmul(a, b)


def _refuse_sequences(failed: Tensor, message: str) -> None:
    checks.refuse(
        failed,
        message.format("a sequence"),
        lambda: ValueError(message.format(f"the sequence at index {linalg.first_index(failed)}")),
    )


def _counts(x: Tensor, keep: Tensor | None = None) -> tuple[Tensor | int, Tensor | int]:
    """The number of tokens in each sequence, and the degrees of freedom of their covariance."""
    if keep is None:
        return x.shape[-2], max(x.shape[-2] - 1, 1)
    count = linalg.widest(keep.sum(-2, keepdim=True))
    return count, (count - 1).clamp(min=1)


class GaussianSPD(ManifoldModule):
    """The tokens' Gaussian as one matrix: ``(..., tokens, d)`` to ``(..., d + 1, d + 1)``.

    With mean μ and Σ = centred scatter / max(tokens − 1, 1) + εI, it is
    [[Σ + βμμᵀ, αμ], [αμᵀ, α²/β]]. With fewer than d tokens its condition number is about ‖μ‖⁴/ε,
    so pass float64. In ``forward(x, mask=None)``, the mask ``(..., tokens)`` is true for the tokens
    that are not padding.

    Args:
        alpha: α, which is not 0.
        beta: β, which is positive.
        eps: the ridge ε.

    >>> GaussianSPD(eps=0)(torch.tensor([[1.0], [3.0]]))
    tensor([[6., 2.],
            [2., 1.]])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        beta: float = 1.0,
        eps: float = 1e-5,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not (0 < abs(alpha) < math.inf and 0 < beta < math.inf):
            raise ValueError(f"Expected alpha ≠ 0 and beta > 0, got {alpha=} and {beta=}.")
        check_range("eps", eps)
        self.alpha, self.beta, self.eps = alpha, beta, eps

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor, mask: linalg.TensorLike | None = None) -> Tensor:
        x, keep = _tokens(x, mask)
        return linalg.sym(self.embed(x, keep)).to(x.dtype)

    def embed(self, x: Tensor, keep: Tensor | None) -> Tensor:
        """The matrix in float64, from tokens that are zero where ``keep`` is false."""
        gaussian = _Gaussian(float(self.alpha), float(self.beta), float(self.eps))
        return gaussian(x) if keep is None else gaussian(x, keep)


class RHOP(ManifoldModule):
    """Riemannian high-order pooling (Hu et al. 2026) with a single Gaussian.

    ``forward(X, cls_token=None, mask=None)`` maps ``(..., tokens, D)`` to ``(..., D)``. Tokens are
    reduced to d features and summarised by :class:`GaussianSPD`. Its tangent vector, computed in
    float64, is mapped back to D features and added to ``cls_token``, shaped ``(..., D)`` or
    ``(..., 1, D)``, or else to the tokens' mean. The mask ``(..., tokens)`` is true for the tokens
    that are not padding.

    Args:
        in_features: the tokens' size D.
        reduced_dim: the size d.
        metric: the geometry, as for :class:`riemspd.SPD`.
        power: the exponent, if the metric takes one.
        alpha, beta, eps: as for :class:`GaussianSPD`.

    >>> RHOP(32, reduced_dim=4)(torch.randn(5, 10, 32)).shape
    torch.Size([5, 32])
    """

    def __init__(
        self,
        in_features: int,
        reduced_dim: int = 16,
        metric: str | Metric | SPD = "LEM",
        power: float = 0.5,
        alpha: float = 1.0,
        beta: float = 1.0,
        eps: float = 1e-5,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(in_features=in_features, reduced_dim=reduced_dim)
        self.in_features, self.reduced_dim = in_features, reduced_dim
        self.manifold = SPD(metric, power)
        self.reduce = nn.Linear(in_features, reduced_dim, device=device, dtype=dtype)
        self.gaussian = GaussianSPD(alpha, beta, eps)
        length = (reduced_dim + 1) * (reduced_dim + 2) // 2
        self.expand = nn.Linear(length, in_features, device=device, dtype=dtype)

    @checks.checked
    @linalg.full_precision
    def forward(
        self, X: Tensor, cls_token: Tensor | None = None, mask: linalg.TensorLike | None = None
    ) -> Tensor:
        x, keep = _tokens(X, mask, self.in_features)
        dtype = self.reduce.weight.dtype  # transformers are often cast to half precision whole
        x = x.to(torch.promote_types(dtype, torch.float32))
        summary = _token_mean(x, keep) if cls_token is None else _class_token(cls_token, x)
        reduced = self.reduce(x.to(dtype)).to(x.dtype)
        gaussian = self.gaussian.embed(reduced if keep is None else reduced * keep, keep)
        # The floor only lifts eigenvalues that even this precision cannot resolve.
        vector = self.manifold.to_vector(gaussian, floor=0.0)
        return (summary + self.expand(vector.to(dtype))).to(dtype)


def _tokens(
    x: Tensor, mask: linalg.TensorLike | None, size: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """The tokens with their padding set to zero, and the mask shaped ``(..., tokens, 1)``."""
    x = linalg.as_tensor(x)
    if x.ndim < 2 or x.shape[-2] == 0 or size not in (None, x.shape[-1]):
        raise ValueError(
            f"Expected tokens shaped (..., tokens, {size or 'features'}) with at least one token, "
            f"got {tuple(x.shape)}."
        )
    if mask is None:
        return x, None
    keep = as_mask(mask, x.device)
    if keep.shape != x.shape[:-1]:
        raise ValueError(f"Expected mask shaped {tuple(x.shape[:-1])}, got {tuple(keep.shape)}.")
    _refuse_sequences(
        ~keep.any(-1),
        "mask leaves no token in {}. It must be True for real tokens and False for padding.",
    )
    return torch.where(keep[..., None], x, 0), keep[..., None]


def _token_mean(x: Tensor, keep: Tensor | None) -> Tensor:
    # Unlike mean, sum has a backward pass that writes no tensor of the size of x.
    return x.sum(-2) / (x.shape[-2] if keep is None else keep.sum(-2))


def _class_token(token: Tensor, x: Tensor) -> Tensor:
    token = linalg.as_tensor(token)
    shape = (*x.shape[:-2], x.shape[-1])
    with_axis = (*shape[:-1], 1, shape[-1])
    if token.shape not in (shape, with_axis):
        raise ValueError(
            f"Expected cls_token shaped {shape} or {with_axis}, got {tuple(token.shape)}."
        )
    return token.reshape(shape)
