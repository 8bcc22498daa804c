import numpy as np
import pytest
import torch

from riemspd import SPD, linalg, nn
from riemspd.models import SPDNetAE
from riemspd.signal import covariance, filter_bank
from tests.layers_support import F64, assert_near, assert_spd, each_metric, random_spd, train


def small(**options):
    torch.manual_seed(1)
    return SPDNetAE(5, 2, bimap_dims=(4, 2), **options)


def loss(model, x):
    return model.reconstruction_loss(model.cov_frontend(x), model.autoencode(x))


@pytest.mark.parametrize("input_type", ["raw", "cov"])
def test_encode_takes_the_front_ends_output(input_type):
    model, x = small(input_type=input_type), 1e-6 * torch.randn(4, 5, 30)
    x = covariance(x) if input_type == "cov" else x
    assert_near(model.encode(model.cov_frontend(x)), model.encode(x), 1e-5)
    assert_near(model(model.cov_frontend(x)), model(x), 1e-5)
    assert_near(model.classify(model.encode(x)), model(x), 1e-6)
    assert_near(model.autoencode(x), model.decode(model.encode(x)), 1e-6)
    assert_spd(model.autoencode(x))


def test_plain_formulas():
    model = small(input_type="cov", offset=False, eps=0.01, threshold=0.3, scale=1.0, **F64)
    x, floor = 0.4 * random_spd(4, n=5), nn.ReEig(0.3, relative=False)
    z = x
    for bimap in model.encoder.bimaps:
        z = floor(bimap.weight.T @ z @ bimap.weight)
    assert_near(model.encode(x), z)
    assert_near(model(x), model.classifier(nn.LogEig()(z)))
    for step in model.decoder[::2]:
        z = floor(linalg.add_identity(step.weight @ z @ step.weight.T, 0.01))
    assert_near(model.autoencode(x), z)


@each_metric
def test_reconstruction_loss(metric):
    model, a, b = small(metric=metric), random_spd(4, n=5), random_spd(4, n=5)
    expected = SPD(metric).dist2(a, b)
    assert_near(model.reconstruction_loss(a, b, "none"), expected)
    assert_near(model.reconstruction_loss(a, b, "sum"), expected.sum())
    assert_near(model.reconstruction_loss(a, b), expected.mean())
    with pytest.raises(ValueError, match="reduction"):
        model.reconstruction_loss(a, b, "max")


@each_metric
@pytest.mark.parametrize("training", [True, False])
def test_reconstruction_follows_the_unit_and_its_loss_does_not(metric, training):
    x = random_spd(4, n=5, dtype=torch.float32)
    plain, tesla = (small(input_type="cov", metric=metric).train(training) for _ in range(2))
    assert_near(tesla.autoencode(1e-26 * x), 1e-26 * plain.autoencode(x), 1e-5)
    assert_near(loss(tesla, 1e-26 * x), loss(plain, x), 1e-4)


@each_metric
def test_autoencoder_trains_on_average_referenced_covariances(metric):
    x, model = 1e-6 * torch.randn(8, 5, 30), small(input_type="cov", metric=metric)
    x = covariance(x - x.mean(-2, keepdim=True))
    losses = train(model, lambda: loss(model, x), steps=10)
    assert losses[-1] < losses[0]


def test_training_does_not_drive_the_shrinkage_to_one():
    x, model = torch.randn(5, 5) @ torch.randn(16, 5, 30), small()
    train(model, lambda: loss(model, x), steps=80, lr=0.1)
    assert model.cov_frontend[2].logit.sigmoid() < 0.3


@pytest.mark.parametrize("input_type", ["raw", "cov"])
def test_beats_the_training_mean_on_real_recordings(data_folder, input_type):
    recording = np.load(sorted((data_folder / "eegmmidb").glob("*.npz"))[0])
    volts = (recording["X"][:, :22] * recording["scale"]).astype(np.float32)
    x = filter_bank(volts, 160, [(8, 30)])[:, 0, :, 160:640]
    x = covariance(x) if input_type == "cov" else x
    seen, held_out, model = x[::2], x[1::2], SPDNetAE(input_type=input_type)
    train(model, lambda: loss(model, seen), steps=200, lr=0.02)
    with torch.no_grad():
        manifold, target = SPD("LEM"), model.cov_frontend(held_out)
        baseline = manifold.dist2(target, manifold.mean(model.cov_frontend(seen))).mean()
        assert manifold.dist2(target, model.eval().autoencode(held_out)).mean() < baseline
