"""Layouts, names and omissions in the input that could be misread without a word."""

import warnings

import numpy as np
import pytest
import torch
from scipy.signal import butter, sosfiltfilt

from riemspd import SPD, Correlation, estimators, linalg, models, nn, signal
from tests.layers_support import F64, assert_near

METRICS = ["AIRM", "LEM", "LCM", "PEM", "BW"]


class TestCausalFilter:
    X = np.random.default_rng(0).standard_normal((8, 200))

    @pytest.mark.parametrize("bands", [(8, 30), [(8, 12), (15, 30)]])
    @pytest.mark.parametrize("time_axis", [0, -2])
    def test_samples_may_come_first(self, bands, time_axis):
        stream = signal.CausalFilter(100, bands, time_axis=time_axis)
        chunks = [stream(chunk) for chunk in np.split(self.X.T, [0, 1, 4, 12, 100])]
        assert torch.equal(torch.cat(chunks, -2), signal.CausalFilter(100, bands)(self.X).mT)

    @pytest.mark.parametrize("time_axis", [None, -1, -2])
    def test_other_channels_are_refused(self, time_axis):
        stream = signal.CausalFilter(100, (8, 30), time_axis=time_axis)
        stream(self.X[:, :8])
        with pytest.raises(ValueError, match=r"\(8,\), but x has \(7,\).*time_axis"):
            stream(self.X[:7, :7])

    def test_a_first_chunk_that_may_be_transposed_is_questioned(self):
        with pytest.warns(UserWarning, match="32 channels of 8.*time_axis=-2"):
            signal.CausalFilter(100, (8, 30))(self.X.T[:32])
        with pytest.raises(ValueError, match="600 channels of 8.*time_axis=-2"):
            signal.CausalFilter(100, (8, 30))(np.tile(self.X.T, (3, 1)))

    @pytest.mark.parametrize(("time_axis", "n_samples"), [(None, 1), (None, 8), (-1, 4)])
    def test_short_chunks_are_ordinary(self, time_axis, n_samples):
        stream = signal.CausalFilter(100, (8, 30), time_axis=time_axis)
        with warnings.catch_warnings(action="error"):
            chunks = [stream(chunk) for chunk in np.split(self.X, 200 // n_samples, -1)]
        assert torch.equal(torch.cat(chunks, -1), signal.CausalFilter(100, (8, 30))(self.X))

    def test_another_axis_is_refused(self):
        with pytest.raises(ValueError, match="last two axes"):
            signal.CausalFilter(100, (8, 30), time_axis=0)(self.X[None])


@pytest.mark.parametrize(("n", "real_n"), [(6, 8), (35, 49)])
class TestHermitianCoordinates:
    """As many as the triangle of a larger real matrix has."""

    @pytest.mark.parametrize("metric", METRICS)
    @pytest.mark.parametrize("batch", [(), (20,)])
    def test_from_vector_gives_no_real_matrix(self, n, real_n, metric, batch):
        M = SPD(metric)
        H = M.random(*batch, n, n, dtype=torch.complex128).data
        v = M.to_vector(H)
        for vectors in (v, v.view(-1, n * n)[0], M.to_vector(H, H), M.to_vector(H, floor=1e-9)):
            with pytest.raises(ValueError, match=f"{n}×{n} Hermitian.*like="):
                M.from_vector(vectors)
        assert_near(M.from_vector(v, like=H), H)
        real = M.random(*batch, real_n, real_n, **F64).data
        assert_near(M.from_vector(M.to_vector(real)), real)

    @pytest.mark.parametrize("forward", [nn.LogEig(), nn.TangentSpace(metric="LEM")])
    def test_no_layer_gives_a_real_matrix(self, n, real_n, forward):
        H = SPD().random(3, n, n, dtype=torch.complex128).data
        for inverse in (nn.ExpEig(), nn.ExpEig(upper=True), nn.Vech().inverse, linalg.unvech):
            with pytest.raises(ValueError, match="hermitian=True"):
                inverse(forward(H))
        assert_near(nn.ExpEig(hermitian=True)(forward(H)), H)
        assert_near(nn.Vech().inverse(nn.Vech()(H)), H)
        real = SPD().random(3, real_n, real_n, **F64).data
        assert_near(nn.ExpEig()(forward(real)), real)


class TestCorrelation:
    def test_weak_correlations_are_kept(self):
        rng = np.random.default_rng(0)
        x = np.linalg.cholesky(0.15 + 0.85 * np.eye(4)) @ rng.standard_normal((300, 4, 60))
        found = signal.correlation(x)
        assert abs(found[:, *np.triu_indices(4, 1)].mean() - 0.15) < 0.02
        assert_near(found, torch.tensor(np.stack([np.corrcoef(series) for series in x])))

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
    @pytest.mark.parametrize("shape", [(116, 150), (30, 28)])
    def test_singular_series_are_shrunk_just_enough(self, shape, dtype):
        rng = np.random.default_rng(0)
        x = rng.standard_normal((2, *shape)) + rng.standard_normal((2, 1, shape[1]))
        x = sosfiltfilt(butter(4, (0.01, 0.1), "bandpass", fs=0.5, output="sos"), x).copy()
        found = signal.correlation(torch.tensor(x, dtype=dtype))
        np.testing.assert_allclose(found[0], np.corrcoef(x[0]), atol=1e-3)
        for metric in ("OLM", "LSM", "ECM"):
            M = Correlation(metric)
            mean = M.mean(found)
            assert_near(M.from_vector(M.to_vector(found, mean), mean), found, 1e-4)

    def test_the_amount_is_differentiated_too(self):
        x = torch.randn(2, 5, 4, **F64, requires_grad=True)
        assert torch.autograd.gradcheck(signal.correlation, x, atol=1e-8, rtol=1e-6)


def test_wavelets_need_a_sampling_rate():
    with pytest.raises(ValueError, match="sfreq"):
        models.Green(3, 2)
    with pytest.raises(TypeError, match="sfreq"):
        nn.WaveletCov()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("riemann", '"AIRM"'),
        ("logeuclid", '"LEM"'),
        ("logchol", '"LCM"'),
        ("wasserstein", '"BW"'),
        ("euclid", '"PEM", power=1'),
        ("harmonic", '"PEM", power=-1'),
        ("poweuclid", '"PEM", power=p'),
        ("logdet", "no equivalent"),
        ("kullback_sym", "no equivalent"),
    ],
)
def test_pyriemanns_names_lead_to_ours(name, advice):
    X, y = SPD().random(8, 3, 3).data.numpy(), np.arange(8) % 2
    steps = estimators.MDM, estimators.TangentSpace, estimators.Recenter, estimators.CSP
    calls = [
        lambda: SPD(name),
        lambda: nn.TangentSpace(metric=name),
        lambda: models.SPDNet(3, 2, metric=name),
        lambda: estimators.SPDClassifier("SPDNet", module__metric=name).fit(X, y),
        *(lambda step=step: step(metric=name).fit(X, y) for step in steps),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=f"pyRiemann.*{advice}"):
            call()


@pytest.mark.parametrize("pair", [(8, 30), [8.0, 30.0], np.array([8, 30]), torch.tensor([8, 30])])
def test_a_bare_pair_adds_no_axis(pair):
    x = torch.randn(2, 3, 200, **F64)
    expected = estimators.FilterBank(100, (8, 30)).transform(x)
    assert np.array_equal(signal.filter_bank(x, 100, pair), expected)
    spectra = signal.cross_spectrum(x, 100, [(8, 30)])
    assert torch.equal(signal.cross_spectrum(x, 100, pair), spectra[:, 0])
