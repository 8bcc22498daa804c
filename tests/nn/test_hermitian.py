"""Complex Hermitian matrices, from the first layer on matrices to the logits."""

from functools import partial

import pytest
import torch

from riemspd import linalg, models, nn, signal
from tests.habits_support import graph, manifolds
from tests.layers_support import accuracy, assert_near, check_gradients, classify, perturb

C128 = {"dtype": torch.complex128}
LAYERS = {
    "BiMap": partial(nn.BiMap, 3, 2),
    "BiMap that grows": partial(nn.BiMap, 3, 5, 2),
    "BiMapStack": partial(nn.BiMapStack, (3, 5, 4, 2), threshold=0.6),
    "GraphBiMap": lambda **dtype: nn.GraphBiMap(graph(), 3, 2, **dtype),
    "ReEig": partial(nn.ReEig, 0.6),
    "Shrinkage": partial(nn.Shrinkage, 3, learnable=True),
    "SPDAttention": partial(nn.SPDAttention, 3, 2, "LEM"),
    "TraceNorm": nn.TraceNorm,
    "TransposedBiMap": partial(nn.TransposedBiMap, 3, 4),
}


def hermitian(*batch, n=3):
    z = torch.randn(*batch, n, 4 * n, **C128)
    return linalg.sym(z @ z.mH / (4 * n))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_keep_matrices_hermitian_and_have_right_gradients(name, dtype):
    layer, x = LAYERS[name](dtype=dtype), hermitian(4, 2)
    if list(layer.parameters()):
        perturb(layer)
    y = layer(x)
    assert_near(y, y.mH)
    assert y.imag.abs().max() > 0.01 and torch.linalg.eigvalsh(y).min() > 0
    check_gradients(layer, x)


def test_a_complex_bimap_is_the_congruence_with_the_conjugate_transpose():
    layer, x = nn.BiMap(3, 2, **C128), hermitian(4)
    assert layer.weight.imag.abs().max() > 0.1
    assert_near(layer(x), layer.weight.mH @ x @ layer.weight)
    assert_near(layer(x.real), layer(x.real + 0j))


def test_a_complex_stack_equals_its_layers_applied_in_turn():
    stack, x = nn.BiMapStack((3, 5, 4, 2), threshold=0.6, **C128), hermitian(4)
    expected = x
    for bimap in stack.bimaps:
        expected = stack.reeig(bimap(expected))
    assert_near(stack(x), expected)


def test_dropout_keeps_the_phases_that_it_does_not_drop():
    x = hermitian(50)
    y = nn.SPDDropout(0.3)(x)
    assert torch.linalg.eigvalsh(y).min() > 0
    assert_near(y.angle()[y != 0], x.angle()[y != 0])


@pytest.mark.parametrize("upper", [True, False])
def test_logeig_gives_real_coordinates_that_expeig_inverts(upper):
    x = hermitian(4)
    vectors = nn.LogEig(upper)(x)
    assert vectors.shape == (4, 9) and vectors.dtype == torch.float64
    assert_near(vectors.norm(dim=-1), torch.linalg.eigvalsh(x).log().norm(dim=-1))
    assert_near(nn.ExpEig(hermitian=True)(vectors), x)


def lagged(trials):
    """Mixed signals in volts. A rhythm in one source leads or lags that in another by its class."""
    y, noise = torch.arange(trials) % 2, torch.randn(trials, 4, 256)
    phase = 2 * torch.pi * (10 * torch.arange(256) / 128 + torch.rand(trials, 1))
    noise[:, 0] += 0.6 * phase.cos()
    noise[:, 1] += 0.6 * (phase + (2 * y[:, None] - 1)).cos()
    return 1e-6 * (torch.eye(4) + 0.3 * torch.randn(4, 4)) @ noise, y


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SPDNet", {"subspacedim": 3}),
        ("SPDNetAE", {"bimap_dims": (3,)}),
        ("TensorCSPNet", {"n_freqs": 1, "n_patches": 1}),
        ("GraphCSPNet", {"n_freqs": 1, "n_patches": 1}),
    ],
)
def test_only_a_hermitian_network_reads_the_sign_of_a_lag(name, options):
    x, y = lagged(400)
    spectra, kind = signal.cross_spectrum(x, 128, [(8, 12)]), getattr(models, name)
    spectra, scores = spectra if kind.takes_bands else spectra[:, 0], []
    for matrices in (spectra.real, spectra):
        model = kind(4, 2, input_type="cov", dtype=matrices.dtype, **options)
        classify(model.fit_statistics([matrices[:100]]), matrices[:100], y[:100], 20, lr=0.05)
        scores.append(accuracy(model, matrices[100:], y[100:]))
        assert manifolds(model)
    assert scores[0] < 0.6 and scores[1] > 0.9


def test_complex_input_to_a_real_model_says_what_to_do():
    with pytest.raises(TypeError, match="dtype=torch.complex64"):
        models.SPDNet(3, 2, input_type="cov")(hermitian(4))
    with pytest.raises(TypeError, match="cross_spectrum"):
        models.TSMNet(3, 2, dtype=torch.complex64)
