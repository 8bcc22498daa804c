"""
9. A P300 speller
=================

A speller flashes its options in turn. The one that the user attends to evokes a wave about 300 ms
later, the P300. So the label lies in *when* the signal rises, which a covariance forgets. This
tutorial builds covariances that remember it.

The EEG here is **simulated**.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from riemspd import datasets, estimators, plot

data = datasets.make_erp(n_trials=1800).filter((1, 20)).crop(0, 0.75)
X, y = data.X, data.y
train, test = data.run < 3, data.run == 3

# %% [markdown]
# One trial shows little
# ----------------------
# Flashes come in rounds of six, with one target in each. The P300 stands out in the average over
# hundreds of targets, but a single trial is mostly noise.

# %%
seconds, pz = data.tmin + np.arange(X.shape[-1]) / data.sfreq, data.ch_names.index("Pz")
fig, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
ax.plot(seconds, 1e6 * X[y == 1][0, pz], color="0.7", label="one target")
for label, (name, dashes) in enumerate(zip(data.class_names, ("--", "-"), strict=True)):
    average = 1e6 * X[y == label, pz].mean(0)
    ax.plot(seconds, average, dashes, color=plot.COLORS[label], label=f"average {name}")
ax.set(xlabel="time after the flash (s)", ylabel="Pz (µV)")
fig.legend(loc="outside upper center", ncols=3)
plt.show()

# %% [markdown]
# Covariances with a template
# ---------------------------
# Shuffle a trial's samples, and its covariance stays the same. But stack the average response on
# top of the trial, as further channels, and the covariance between the two parts measures how well
# they match in time. ``XdawnCovariances`` does this, after reducing the channels to the few sources
# in which the responses are clearest.
#
# With five nontargets to each target, accuracy would flatter a decoder that always says no. The
# area under the ROC curve does not: chance is 0.5.

# %%
pipelines = {
    name: make_pipeline(first, estimators.TangentSpace(), LogisticRegression())
    for name, first in [
        ("plain covariances", estimators.Covariances()),
        ("xDAWN covariances", estimators.XdawnCovariances(n_filters=2)),
    ]
}
for name, pipeline in pipelines.items():
    scores = pipeline.fit(X[train], y[train]).decision_function(X[test])
    print(f"{name}: AUC {roc_auc_score(y[test], scores):.2f}")

# %% [markdown]
# What did the decoder find? xDAWN's patterns show how its sources reach the scalp. One lies over
# the parietal cortex: the P300. Another lies over the visual cortex, which answers every flash.

# %%
speller = pipelines["xDAWN covariances"]
plot.patterns(estimators.patterns(speller), data.ch_names)
plt.show()

# %% [markdown]
# Exercise
# --------
# A speller repeats its rounds, adds up each option's scores, and picks the highest. How many rounds
# does it need to choose the right one of six options nine times in ten?
#
# Solution
# --------
# Sort each round so that its target comes first, and add the scores of consecutive rounds.

# %%
scores = speller.decision_function(X[test]).reshape(-1, 6)
scores = np.take_along_axis(scores, np.argsort(-y[test].reshape(-1, 6), kind="stable"), 1)
repeats = range(1, 7)
sums = [np.lib.stride_tricks.sliding_window_view(scores, n, 0).sum(-1) for n in repeats]

fig, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
ax.plot(repeats, [100 * np.mean(s.argmax(1) == 0) for s in sums], "o-", color=plot.COLORS[0])
ax.axhline(100 / 6, color="black", linestyle=":", label="chance")
ax.set(xlabel="rounds", ylabel="right choices (%)", ylim=(0, 105))
ax.legend(loc="center right")
plt.show()

# %% [markdown]
# About three. Noise averages out over the rounds, while the P300 adds up.
