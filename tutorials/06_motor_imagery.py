"""
6. Motor imagery, within and across subjects
============================================

The two standard problems of a brain-computer interface are to decode a person after a calibration
session, and to decode a new person without one. This tutorial takes GraphCSPNet to the first and
TSMNet to the second. ``SPDClassifier`` replaces the training loop, and makes either model a
scikit-learn classifier.

The EEG here is **simulated**.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from riemspd import datasets, plot
from riemspd.estimators import FilterBank, SPDClassifier
from riemspd.models import GraphCSPNet, TSMNet

# For real recordings: data = datasets.load_physionet_mi([1, 4, 8, 7])
data = datasets.make_motor_imagery(n_trials=90, n_subjects=4, effect=0.4, subject_shift=2)
hands = np.array(data.class_names)[data.y]

# %% [markdown]
# One subject: GraphCSPNet
# ------------------------
# So far we have used one band, 8-30 Hz, and one window. But the useful frequencies and moments
# differ between people. GraphCSPNet takes nine bands from 4 to 40 Hz and cuts each into windows,
# shorter ones for the higher bands. That gives 48 covariances a trial, each with its own BiMaps.
#
# A short window gives a noisy covariance. So the 48 are the nodes of a graph, and each is averaged
# with its neighbours in time and frequency, by weights that fall with their Riemannian distance.
#
# ``FilterBank`` filters the whole trial and then crops it to 0.5-3.5 s after the cue, which cuts
# off the filters' ringing. We hold out a whole *run*, not random trials: trials recorded close
# together are alike, and mixing them would flatter the score.

# %%
one = data.subject == data.subject[-1]
test = one & (data.run == data.run.max())
train = one & ~test

pipeline = make_pipeline(
    FilterBank(data.sfreq, crop=(160, 640)),
    SPDClassifier(
        GraphCSPNet, module__n_patches=4, module__epoch_duration=3.0, random_state=0, verbose=False
    ),
)
pipeline.fit(data.X[train], hands[train])
print(f"Held-out run: {pipeline.score(data.X[test], hands[test]):.1%} of {test.sum()} trials")

ax = plot.graph(pipeline[-1].module_)
ax.set(title="The fitted graph", xlabel="time in the cropped trial (s)")
plt.show()

# %% [markdown]
# Edges stay within four groups of bands: 4-8, 8-12, 12-28 and 28-40 Hz. The weakest join different
# bands between 12 and 28 Hz, where the rhythms make one band unlike the next. The graph is fitted
# on the training trials only, like any other parameter.
#
# The score is modest. Sixty trials are few for a model this large, and in the simulation the one
# band and window of the earlier tutorials already hold what there is to find.
#
# A new subject: TSMNet
# ---------------------
# Tutorial 3 showed that subjects form separate clouds, and that recentring each one brings them
# together. TSMNet does this inside the network. It learns its own temporal and spatial filters,
# takes their covariance, and normalises that with separate statistics for each *domain*: a subject
# or a session. Given ``domains``, ``SPDClassifier`` also whitens each one's signals beforehand.
#
# Hold out each subject in turn, and train once without saying whose trials are whose, and once
# with. The new subject's statistics come from their trials alone, never from their labels.

# %%
X = data.filter((8, 30)).crop(0.5, 3.5).X
settings = {"max_epochs": 8, "random_state": 0, "verbose": False}  # few epochs, to be quick
subjects, adapted, scores = np.unique(data.subject), {}, {"without domains": [], "with domains": []}
for subject in subjects:
    new, known = data.subject == subject, data.subject != subject

    classifier = SPDClassifier(TSMNet, **settings).fit(X[known], hands[known])
    scores["without domains"].append(classifier.score(X[new], hands[new]))

    classifier = SPDClassifier(TSMNet, **settings)
    adapted[subject] = classifier.fit(X[known], hands[known], domains=data.subject[known])
    scores["with domains"].append(classifier.score(X[new], hands[new], domains=data.subject[new]))

fig, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
places = np.arange(len(subjects))
for i, (name, values) in enumerate(scores.items()):
    look = {"color": plot.COLORS[1 - i], "label": f"{name}: {np.mean(values):.0%}"}
    ax.bar_label(ax.bar(places + 0.4 * i, 100 * np.array(values), 0.4, **look), fmt="%.0f")
ax.axhline(50, color="black", linestyle=":", label="chance")
ax.set_xticks(places + 0.2, subjects)
ax.set(xlabel="held-out subject", ylabel="accuracy (%)", ylim=(0, 105))
fig.legend(loc="outside upper center", ncols=3)
plt.show()

# %% [markdown]
# Without domains, the network does poorly on new subjects, and is at chance for some. With them,
# it works for all four.
#
# Exercise
# --------
# A new user does not want to wait. How many unlabelled trials does adaptation need? Split each new
# subject's trials into smaller and smaller groups, and treat each group as a domain of its own.
#
# Solution
# --------
# ``predict`` stores nothing, so the fitted classifiers serve for every size.

# %%
sizes, accuracy = [4, 9, 15, 30, 45], []
for size in sizes:
    correct = 0
    for subject, classifier in adapted.items():
        new = data.subject == subject
        groups = 1000 + np.arange(new.sum()) * (new.sum() // size) // new.sum()  # unused labels
        correct += (classifier.predict(X[new], domains=groups) == hands[new]).sum()
    accuracy.append(100 * correct / len(X))

fig, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
ax.plot(sizes, accuracy, color=plot.COLORS[0], marker="o", label="adapted on groups")
for (name, values), dashes in zip(scores.items(), (":", "--"), strict=True):
    ax.axhline(100 * np.mean(values), color="black", linestyle=dashes, label=f"{name}, as above")
ax.set(xlabel="unlabelled trials in a group", ylabel="accuracy (%)", xticks=sizes)
ax.legend()
plt.show()

# %% [markdown]
# Surprisingly few: about ten trials bring nearly all of the gain. The smallest groups do a little
# worse, since centring a group that is mostly of one class removes some of the class too.
