"""MOABB's own evaluations, on recordings made here."""

import mne
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from riemspd import models
from riemspd.estimators import MDM, AutoClassifier, Covariances, SPDClassifier, TangentSpace
from tests.estimators_support import problem

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

QUICK = {"max_epochs": 2, "verbose": False, "random_state": 0}
PIPELINE = """
name: Recentred
paradigms: [LeftRightImagery]
pipeline:
  - {name: Covariances, from: riemspd.estimators}
  - {name: Recenter, from: riemspd.estimators, parameters: {transductive: true}}
  - {name: CSP, from: riemspd.estimators, parameters: {n_filters: 2}}
  - {name: LogisticRegression, from: sklearn.linear_model}
"""


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Mean scores on three subjects whose first channel differs threefold in each session."""
    for variable in ("_MNE_FAKE_HOME_DIR", "MNE_DATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    from moabb import evaluations, paradigms
    from moabb.datasets.base import BaseDataset

    X, y, _ = problem(n_trials=40, n_times=128, n_domains=6)

    def recording(index):
        trials = slice(40 * index, 40 * index + 40)
        info = mne.create_info(["C3", "C4", "Cz", "Pz"], 128, "eeg")
        raw = mne.io.RawArray(np.hstack([*X[trials], X[0]]), info, verbose=False)
        return raw.set_annotations(
            mne.Annotations(np.arange(40), 1, np.char.add(y[trials], "_hand"))
        )

    class Local(BaseDataset):
        def _get_single_subject_data(self, subject):
            sessions = range(self.n_sessions)
            return {str(s): {"0": recording(2 * subject - 2 + s)} for s in sessions}

        def data_path(self, *args, **kwargs):
            return []

    def run(kind, pipelines, paradigm="LeftRightImagery", **options):
        n_sessions, events = 1 + (kind == "CrossSession"), {"left_hand": 1, "right_hand": 2}
        dataset = Local([1, 2, 3], n_sessions, events, "Local", [0, 1], "imagery")
        evaluation = getattr(evaluations, f"{kind}Evaluation")(
            getattr(paradigms, paradigm)(scorer="accuracy"),
            [dataset],
            hdf5_path=str(tmp_path),
            overwrite=True,
            **options,
        )
        return evaluation.process(pipelines).groupby("pipeline", observed=True).score.mean()

    return run


def pipelines(transductive):
    tangent = TangentSpace(transductive=transductive)
    return {
        "MDM": make_pipeline(Covariances(), MDM(transductive=transductive)),
        "tangent": make_pipeline(Covariances(), tangent, LogisticRegression()),
    }


@pytest.mark.parametrize("kind", ["WithinSession", "CrossSession", "CrossSubject"])
def test_transductive_estimators_adapt_to_the_test_trials(evaluate, kind):
    network = SPDClassifier(models.TSMNet, transductive=True, **QUICK)
    plain = make_pipeline(Covariances(), MDM())
    auto = AutoClassifier(128, (8, 32), transductive=True, verbose=False, random_state=0)
    others = {"network": network, "plain": plain} | ({"auto": auto} if "Subject" in kind else {})
    scores = evaluate(kind, pipelines(True) | others)
    assert scores.drop("plain").min() > 0.9
    assert kind == "WithinSession" or scores["plain"] < 0.85


@pytest.mark.parametrize(
    "mode", ["train_and_target_unlabeled_full", "train_and_target_unlabeled_50p"]
)
def test_unlabelled_target_trials_are_adapted_to(evaluate, mode):
    network = SPDClassifier(models.SPDNet, **QUICK)
    scores = evaluate("CrossSubject", pipelines(False) | {"network": network}, cs_mode=mode)
    assert scores.min() > 0.9 > evaluate("CrossSubject", pipelines(False))["MDM"]


def test_filter_bank_layout(evaluate):
    pipeline = make_pipeline(Covariances(time_axis=-2), MDM(transductive=True))
    assert evaluate("CrossSession", {"bank": pipeline}, "FilterBankLeftRightImagery").min() > 0.9


def test_yaml_pipeline(evaluate, tmp_path):
    from moabb.pipelines.utils import parse_pipelines_from_directory

    (tmp_path / "pipeline.yml").write_text(PIPELINE)
    (parsed,) = parse_pipelines_from_directory(str(tmp_path))
    assert evaluate("CrossSession", {parsed["name"]: parsed["pipeline"]}).min() > 0.9
