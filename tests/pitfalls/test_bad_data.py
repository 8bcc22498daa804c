"""Dead channels, artefacts and other units: a bad trial costs at most that trial."""

import copy
from functools import cache

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from riemspd import Correlation, datasets, signal
from riemspd.estimators import (
    CSP,
    MDM,
    Covariances,
    FilterBank,
    Potato,
    SPDClassifier,
    SPoC,
    TangentSpace,
    XdawnCovariances,
)
from tests.decoders_support import (
    DECODERS,
    QUICK,
    adapt,
    changed,
    each_decoder,
    fit,
    noise,
    routed,
    with_warnings,
)
from tests.estimators_support import as_epochs

pytestmark = pytest.mark.filterwarnings("ignore:.*(filled in|stands in|usual amplitude)")

X, y = noise(60)
TEST, TEST_Y = noise(40, seed=1)
EVERY = slice(None)


@cache
def fitted(name, domain=None):
    return fit(name, X, y, domain)


@pytest.fixture(scope="module")
def imagery(data_folder):
    """S007's hands with channel 8 as recorded, held at a constant before the filter, or zero."""
    with np.load(data_folder / "eegmmidb" / "S007.npz") as data:
        hands = data["y"] < 2
        volts, labels = data["X"][hands, :21] * np.float64(data["scale"]), data["y"][hands]
    railed, sos = volts.copy(), butter(4, (8, 30), "bandpass", fs=160, output="sos")
    railed[:, 8] = 3e-4
    live, railed = (sosfiltfilt(sos, x)[..., 160:640] for x in (volts, railed))
    assert railed[:, 8].any()
    return {"live": live, "railed": railed, "zero": changed(live, (EVERY, 8), 0)}, labels


@each_decoder
@pytest.mark.parametrize("when", ["training", "prediction", "both"])
def test_a_railed_channel_that_was_filtered_is_as_an_exact_zero(name, when, imagery):
    signals, labels = imagery

    def probabilities(kind):
        training = signals["live" if when == "prediction" else kind][:30]
        later = signals["live" if when == "training" else kind][30:]
        return fit(name, training, labels[:30]).predict_proba(later)

    found = probabilities("railed")
    np.testing.assert_allclose(found, probabilities("zero"), atol=1e-4)


def test_what_a_single_precision_filter_leaves_of_a_constant_is_dead():
    sos, held = butter(4, (8, 30), "bandpass", fs=160, output="sos").astype("f"), X.astype("f")
    held[:, 3] = 3e-4
    filtered = sosfiltfilt(sos, held)
    assert filtered[:, 3].std() > 1e-13
    assert (Covariances().fit(filtered).amplitudes_ > 0).tolist() == [1, 1, 1, 0, 1, 1]


@each_decoder
@pytest.mark.parametrize("domain", [None, "Ann"])
@pytest.mark.parametrize("factor", [0, 1e-14, 1e-3])
def test_a_dead_channel_in_one_trial_costs_nothing(name, domain, factor):
    decoder = fitted(name, domain)
    expected, quiet = with_warnings(routed, decoder.predict_proba, TEST, domains=domain)
    spoilt = changed(TEST, (7, 2), factor)
    found, messages = with_warnings(routed, decoder.predict_proba, spoilt, domains=domain)
    assert not quiet and len(messages) == 1
    assert messages[0].startswith("Channel(s) 2 of X") and "trial(s) 7," in messages[0]
    np.testing.assert_allclose(np.delete(found, 7, 0), np.delete(expected, 7, 0), atol=1e-6)
    np.testing.assert_allclose(found[7], expected[7], atol=0.1)


@each_decoder
def test_a_flat_trial_gets_an_uncommitted_answer(name):
    found, messages = with_warnings(fitted(name).predict_proba, changed(TEST, 5, 0))
    assert len(messages) == 1 and "every channel in trial(s) 5," in messages[0]
    np.testing.assert_allclose(found[6:], fitted(name).predict_proba(TEST)[6:], atol=1e-6)
    assert np.isfinite(found[5]).all()
    with pytest.raises(ValueError, match="All 40 trials are flat"):
        fitted(name).predict(0 * TEST)


@each_decoder
def test_a_flat_trial_is_answered_as_an_average_one(name):
    decoder = fit(name, X, y)
    found = with_warnings(decoder.predict_proba, changed(TEST, 0, 0))[0][:, 0]
    assert found[1::2].mean() < found[0] < found[2::2].mean()


@each_decoder
def test_dead_channels_in_training_cost_nothing(name):
    spoilt = changed(changed(X, (slice(0, None, 7), 3), 0), 10, 0)
    decoder, messages = with_warnings(fit, name, spoilt, y)
    assert len(messages) == 1 and decoder.score(TEST, TEST_Y) == 1


@each_decoder
def test_a_channel_that_dies_costs_about_what_leaving_it_out_would(name, imagery):
    signals, labels = imagery
    live, scores = signals["live"], []
    decoder = fit(name, live[:30], labels[:30])
    for channel in (1, 8, 12):
        without = fit(name, np.delete(live[:30], channel, 1), labels[:30])
        scores.append(
            [
                decoder.score(changed(live[30:], (EVERY, channel), 0), labels[30:]),
                without.score(np.delete(live[30:], channel, 1), labels[30:]),
            ]
        )
    filled, refitted = np.mean(scores, 0)
    assert filled > refitted - 0.05


@pytest.mark.parametrize(
    "steps",
    [
        [Covariances(time_axis=-2), TangentSpace()],
        [Covariances("scm", time_axis=-2), TangentSpace("LCM")],
        [Covariances(signal.oas, time_axis=-2), CSP(2)],
        [Covariances(signal.correlation, time_axis=-2), TangentSpace(Correlation())],
    ],
    ids=["oas", "scm", "a function", "correlation"],
)
def test_empty_regions_of_some_people_spoil_no_fold(steps):
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    series = [rng.standard_normal((100 + person % 20, 12)) for person in range(100)]
    for x, label in zip(series, labels, strict=True):
        x[:, 0] += label * x[:, 1]
    pipeline = make_pipeline(*steps, LogisticRegression())
    complete = cross_val_score(pipeline, series, labels).mean()
    for person in rng.choice(100, 13, replace=False):
        series[person][:, rng.integers(2, 12)] = 0
    found = cross_val_score(pipeline, series, labels, error_score="raise").mean()
    assert found > complete - 0.021 and complete > 0.9


def test_a_dead_channel_passes_through_filters_and_keeps_its_name():
    bands = FilterBank(bands=[(5, 20), (20, 45)])
    decoder = make_pipeline(bands, Covariances(), MDM()).fit(as_epochs(X), y)
    spoilt = as_epochs(changed(TEST, (7, 2), 0) + 1e-3)
    score, messages = with_warnings(decoder.score, spoilt, TEST_Y)
    assert score == 1 and len(messages) == 1
    messages = with_warnings(XdawnCovariances(1).fit(as_epochs(X), y).transform, spoilt)[1]
    assert len(messages) == 1 and "'E2'" in messages[0]


def test_a_network_of_matrices_fills_them_in():
    matrices = Covariances().fit(X).transform(changed(TEST, (7, 2), 0))
    network = SPDClassifier("SPDNet", **QUICK).fit(Covariances().fit_transform(X), y)
    assert network.score(matrices, TEST_Y) == 1


def test_a_zero_variance_beside_covariances_is_no_dead_channel():
    matrices = Covariances("scm").fit_transform(X)
    decoder = MDM().fit(matrices, y)
    matrices[3, 2, 2] = 0
    with pytest.raises(ValueError, match=r"X\[3\] is not positive definite"):
        decoder.predict(matrices)


@pytest.mark.parametrize("index", [(7, 2), 7], ids=["dead channel", "flat trial"])
def test_the_potato_flags_missing_data(index):
    potato = make_pipeline(Covariances(), Potato())
    clean, spoilt = potato.fit(X).predict(TEST), changed(TEST, index, 0)
    assert potato.predict(spoilt).tolist() == (clean & (np.arange(40) != 7)).tolist()
    assert not potato.predict(spoilt[7:8])[0] and not potato.predict(spoilt[[7] * 5]).any()
    assert np.flatnonzero(~potato.fit_predict(spoilt)).tolist() == [7]


@pytest.mark.parametrize("metric", ["AIRM", "LEM", "LCM", "PEM", "BW"])
@pytest.mark.parametrize("every", [10, 6, 3])
@pytest.mark.parametrize("kind", ["blink", "loud channel"])
def test_the_potato_finds_up_to_a_third_of_artefacts(kind, every, metric):
    signals = 1e-5 * np.random.default_rng(0).standard_normal((120, 8, 200))
    bad = np.arange(120) % every == 0
    if kind == "blink":
        signals[bad, :2, 80:120] += 1e-3 * np.hanning(40)
    else:
        signals[bad, 3] *= 30
    clean = make_pipeline(Covariances(), Potato(metric)).fit_predict(signals)
    assert not clean[bad].any() and clean[~bad].mean() > 0.97


@each_decoder
@pytest.mark.parametrize(
    ("index", "factor"),
    [((5, 0), 30), (0, 500)]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [((5, 3), 30), (35, 500), (1, 1e-3), ((0, 0), 1e3)]
    ],
)
def test_later_trials_outvote_an_artefact(name, index, factor):
    decoder, stream = copy.deepcopy(fitted(name, "Ann")), 2 * changed(TEST, index, factor)
    hits = [
        routed(adapt(decoder, x, "Ben").predict, x, domains="Ben") == label
        for x, label in zip(stream[:, None], TEST_Y, strict=True)
    ]
    later, labels = noise(100, seed=2)
    unspoilt = adapt(copy.deepcopy(fitted(name, "Ann")), 2 * TEST, "Ben")
    found, best = (routed(d.score, 2 * later, labels, domains="Ben") for d in (decoder, unspoilt))
    assert found >= best - 0.011 and best > 0.95
    assert np.mean(hits[8:]) > 0.9


@each_decoder
@pytest.mark.parametrize("domain", [None, "Ann"])
@pytest.mark.parametrize("factor", [10, 0.1, 1e3])
def test_a_call_in_another_unit_is_refused(name, domain, factor):
    with pytest.raises(ValueError, match="Trial 0 and 39 more seem to be in another unit"):
        routed(fitted(name, domain).predict, factor * TEST, domains=domain)


@each_decoder
@pytest.mark.parametrize("factor", [1e3, 1e6])
def test_a_channel_in_another_unit_is_named(name, factor):
    with pytest.raises(ValueError, match="Channel 4 seems to be in another unit"):
        fitted(name).predict(changed(TEST, (EVERY, 4), factor))


@each_decoder
@pytest.mark.parametrize("index", [9, (9, 4)], ids=["trial", "channel"])
def test_one_huge_artefact_costs_only_its_trial(name, index):
    found, messages = with_warnings(fitted(name).predict_proba, changed(TEST, index, 1e6))
    assert len(messages) == 1 and "trial(s) 9," in messages[0]
    np.testing.assert_allclose(found[10:], fitted(name).predict_proba(TEST)[10:], atol=1e-6)
    assert fit(name, changed(X, index, 1e6), y).score(TEST, TEST_Y) == 1


@each_decoder
@pytest.mark.parametrize("domain", [None, "Ann"])
@pytest.mark.parametrize("channels", [EVERY, 1], ids=["every channel", "one channel"])
def test_classes_may_differ_300_times(name, domain, channels):
    def contractions(signals):
        efforts = np.random.default_rng(0).lognormal(0, 0.2, (len(signals), 1, 1))
        return changed(efforts * signals, (slice(1, None, 2), channels), 300)

    decoder, later = fit(name, contractions(X), y, domain), contractions(TEST)
    for rows in (EVERY, slice(1, None, 2), slice(0, None, 2), slice(1, 2)):
        found = with_warnings(routed, decoder.score, later[rows], TEST_Y[rows], domains=domain)
        assert found == (1, [])


@pytest.mark.parametrize("size", [30, 300])
def test_offsets_change_nothing_for_xdawn(size):
    erp = datasets.make_erp(300).filter((1, 20)).crop(0, 0.75)
    signals = np.float64(erp.X)
    offsets = size * signals.std() * np.random.default_rng(0).normal(size=(*signals.shape[:2], 1))

    def decisions(x):
        speller = make_pipeline(XdawnCovariances(), TangentSpace(), LogisticRegression())
        return speller.fit(x[:200], erp.y[:200]).decision_function(x[200:])

    expected = decisions(signals)
    np.testing.assert_allclose(decisions(signals + offsets), expected, atol=1e-5)
    assert roc_auc_score(erp.y[200:], expected) > 0.7


def test_no_person_is_refused_by_a_decoder_of_another(data_folder):
    people = []
    for path in sorted((data_folder / "eegmmidb").glob("*.npz")):
        with np.load(path) as data:
            volts = data["X"][:, :21] * np.float64(data["scale"])
        people.append(FilterBank(160, (8, 30), crop=(160, 640)).transform(volts))
    matrices = [Covariances().transform(x) for x in people]
    for own in matrices:
        step = TangentSpace("LCM").fit(own)
        assert not any(with_warnings(step.transform, other)[1] for other in matrices)


def test_a_distance_does_not_jump_with_a_gain_and_the_gains_can_be_seen():
    def decoder(gain):
        matrices = Covariances("scm").fit_transform(changed(X, (EVERY, 3), gain))
        return MDM("BW").fit(matrices, y), matrices[:1]

    gains = np.geomspace(3, 20, 40)
    distances = np.array([mdm.transform(x)[0, 0] for mdm, x in map(decoder, gains)])
    assert np.abs(np.diff(np.log(distances))).max() < 0.04
    divided = decoder(100)[0].scale_
    np.testing.assert_allclose(divided / divided[1], [1, 1, 1, 100, 1, 1], rtol=0.05)


@pytest.mark.parametrize("name", ["tangent", "MDM", "SPDNet", "TSMNet"])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_lone_trial_in_another_unit_keeps_what_it_holds(name, unit):
    decoder, messages = with_warnings(fit, name, changed(X, 3, unit), y)
    assert len(messages) == 1 and "trial(s) 3, which were scaled" in messages[0]
    found, messages = with_warnings(decoder.predict, changed(TEST, slice(2), unit))
    assert len(messages) == 1 and (found == TEST_Y).all()


def test_sites_that_differ_widely_lose_no_subject():
    amplitudes = np.r_[np.geomspace(1, 5, 6), np.geomspace(300, 4000, 54)][:, None, None]
    steps = make_pipeline(Covariances(), TangentSpace())
    vectors, messages = with_warnings(steps.fit_transform, amplitudes * X)
    assert not messages
    np.testing.assert_allclose(steps.transform(amplitudes * X), vectors, atol=1e-9)


def test_a_unit_error_counts_trials_without_weight():
    covariances = signal.covariance(changed(X, slice(45, None), 1e6))
    with pytest.raises(ValueError, match="Trial 45 "):
        MDM().fit(covariances, y, sample_weight=np.arange(60) >= 10)


@pytest.mark.parametrize("name", ["tangent", "MDM"])
@pytest.mark.parametrize("gain", [0.1, 10, 1000])
def test_a_new_domain_may_have_its_own_gains(name, gain):
    decoder = fitted(name, "Ann")
    found = routed(decoder.predict, changed(TEST, (EVERY, 2), gain), domains="Bob")
    assert (found == routed(decoder.predict, TEST, domains="Bob")).all()
    with pytest.raises(ValueError, match="Channel 2 seems to be in another unit"):
        routed(decoder.predict, changed(TEST, (EVERY, 2), 1e6), domains="Bob")


@pytest.mark.parametrize("railed", [slice(10, None), slice(50, None)])
def test_what_single_precision_leaves_of_a_railed_channel_is_missing(railed):
    spoilt = X.copy()
    spoilt[railed, 2] = X[0, 2] / 200  # the same rounding errors in every trial
    assert "Channel(s) 2 " in with_warnings(fit, "MDM", spoilt, y)[1][0]


@pytest.mark.parametrize("kind", [CSP, SPoC])
def test_a_burst_in_weak_directions_does_not_take_over_the_filters(kind):
    mixing = np.linalg.qr(X[0, :, :6])[0] * np.geomspace(1, 1e-3, 6)
    spoilt = mixing @ X
    spoilt[7] += TEST[0] / 2
    steps = make_pipeline(Covariances("scm"), kind(1), LogisticRegression())
    assert steps.fit(spoilt, y).score(mixing @ TEST, TEST_Y) == 1


def test_potato_takes_correlations_with_a_channel_that_is_always_dead():
    correlations = signal.correlation(X).numpy()
    correlations[:, 0] = correlations[:, :, 0] = correlations[3, 1] = correlations[3, :, 1] = 0
    assert not Potato(Correlation()).fit_predict(correlations)[3]


@pytest.mark.parametrize("name", [*DECODERS, "filtered", "xDAWN"])
def test_the_codes_of_a_trigger_line_are_not_decoded(name):
    def with_trigger(signals, codes):
        trigger = np.zeros_like(signals[:, :1])
        trigger[:, 0, 50:55] = 1 + 3 * codes[:, None]
        return np.concatenate([signals, trigger], 1)

    others = {
        "filtered": make_pipeline(FilterBank(100, (8, 30)), Covariances(), MDM()),
        "xDAWN": make_pipeline(XdawnCovariances(2), MDM()),
    }
    decoder = clone((DECODERS | others)[name]).fit(with_trigger(X, y), y)
    answers = (decoder.predict_proba(with_trigger(TEST, codes)) for codes in (TEST_Y, 1 - TEST_Y))
    np.testing.assert_array_equal(*answers)
