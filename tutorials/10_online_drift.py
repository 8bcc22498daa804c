"""
10. An online session with drift
================================

Online, samples arrive a few at a time, a decision is due after each trial, and the signals drift as
gel dries and the cap slips. This tutorial calibrates a decoder and keeps it working through a
session, with no further labels.

The EEG here is **simulated**.
"""

import copy

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import expm
from sklearn.pipeline import make_pipeline

from riemspd import datasets, estimators, plot, signal

data = datasets.make_motor_imagery(n_trials=360, effect=0.5)
calibration = np.arange(360) < 60
labels = data.y[~calibration]

# Over the session, the electrodes slowly change their gains and leak into each other.
change = 0.16 * np.random.default_rng(0).standard_normal((21, 21))
drift = np.stack([expm(time * change) for time in np.linspace(0, 1, len(labels))])
recording = np.hstack(np.concatenate([data.X[calibration], drift @ data.X[~calibration]]))

# %% [markdown]
# Filtering a stream
# ------------------
# The zero-phase filters of the earlier tutorials look at the future. ``CausalFilter`` does not, and
# it keeps its state, so chunks join without a seam. Calibration goes through the same filter as
# the session: a decoder should be trained on the kind of signal that it will meet.
# For an amplifier that sends ``(samples, channels)``, pass ``time_axis=-2``.

# %%
stream = signal.CausalFilter(data.sfreq, (8, 30))
chunks = np.split(recording, recording.shape[1] // 80, axis=1)  # half a second each
filtered = np.hstack([stream(chunk) for chunk in chunks])
trials = np.stack(np.split(filtered, 360, axis=1))[..., 160:640]  # 0.5 to 3.5 s after each cue

decoder = make_pipeline(estimators.Covariances(), estimators.Recenter(), estimators.MDM())
decoder.fit(trials[calibration], data.y[calibration])

# %% [markdown]
# Following the mean
# ------------------
# ``Recenter`` moves the mean covariance to the identity, so the classifier sees only how a trial
# differs from that mean. ``adapt`` moves the stored mean a step towards each new trial, at a cost
# that does not grow. With ``memory``, old trials fade, and about that many of the latest count.


# %%
def run_session(adapting, memory=None):
    """Whether each trial is decoded correctly."""
    online, correct = copy.deepcopy(decoder), []
    for trial, label in zip(trials[~calibration], labels, strict=True):
        if adapting:
            estimators.adapt(online, trial[None], memory=memory)
        correct.append(online.predict(trial[None])[0] == label)
    return np.array(correct)


sessions = {
    "fixed": run_session(False),
    "adapting": run_session(True),
    "memory=30": run_session(True, memory=30),
}
fig, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
for (name, correct), color, dashes in zip(
    sessions.items(), plot.COLORS, [":", "--", "-"], strict=False
):
    recent = 100 * np.convolve(correct, np.ones(60) / 60, "valid")
    look = {"color": color, "linestyle": dashes, "label": f"{name}: {correct.mean():.0%}"}
    ax.plot(np.arange(len(recent)) + 60, recent, **look)
ax.set(xlabel="trial of the session", ylabel="accuracy of the last 60 (%)", ylim=(40, 102))
fig.legend(loc="outside upper center", ncols=3)
plt.show()

# %% [markdown]
# The fixed decoder falls to chance. Adapting helps, but a mean of all trials so far lags further
# and further behind. A short memory keeps up.
#
# Exercise
# --------
# If a short memory is good, is a shorter one better?
#
# Solution
# --------

# %%
for memory in (2, 10, 100):
    print(f"memory={memory}: {run_session(True, memory).mean():.0%}")

# %% [markdown]
# Only up to a point. A mean of very few trials holds their classes too, and recentring then removes
# some of the effect. Choose a memory in which every class occurs several times.
