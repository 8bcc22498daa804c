"""
11. Regression, and where its signal comes from
===============================================

Force, age and workload are numbers rather than classes. This tutorial predicts one from EEG, and
then asks which source the prediction rests on. We plant that source, so we know the answer.

The EEG here is **simulated**.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline

from riemspd import datasets, estimators, plot

data = datasets.make_motor_imagery(n_trials=240, effect=0).crop(0, 2)
rng = np.random.default_rng(0)

# A source under C3, whose log amplitude follows the target. The channels form three rows of seven.
rows, columns = np.divmod(np.arange(21), 7)
planted = (1 + ((rows - 1) ** 2 + (columns - 1) ** 2) / 2) ** -1.5
target = rng.standard_normal(240)
source = 3e-5 * np.exp(0.4 * target)[:, None, None] * rng.standard_normal((240, 1, 320))
X = data.X + planted[:, None] * source

# %% [markdown]
# Two regressions
# ---------------
# The log power of a source is a linear function of the tangent vector, however the sources are
# mixed. So a ridge regression on tangent vectors suits such a target. ``SPoC`` instead searches for
# the spatial filters whose output power follows the target, and passes on their log powers.

# %%
front = [estimators.FilterBank(data.sfreq, (8, 30)), estimators.Covariances()]
pipelines = {
    "tangent space": make_pipeline(*front, estimators.TangentSpace(), RidgeCV()),
    "SPoC": make_pipeline(*front, estimators.SPoC(n_filters=2), RidgeCV()),
}
for name, pipeline in pipelines.items():
    scores = cross_val_score(pipeline, X, target, groups=data.run, cv=LeaveOneGroupOut())
    print(f"{name}: R² {scores.mean():.2f} on held-out runs")
    pipeline.fit(X, target)

# %% [markdown]
# Filters are not patterns
# ------------------------
# A *filter* says how to combine the channels to get a source, so most of its weights serve to
# cancel other sources. A *pattern* says how the source reaches the channels. Only patterns can be
# read as a map of the brain. ``patterns`` finds them for a whole pipeline, the most informative
# first.

# %%
maps = {"planted": planted}
maps |= {name: estimators.patterns(pipeline)[0] for name, pipeline in pipelines.items()}
maps["SPoC's filter"] = pipelines["SPoC"][-2].filters_[0]
titles = [f"{name}\nr = {np.corrcoef(planted, m)[0, 1]:.2f}" for name, m in maps.items()]
plot.patterns(np.stack(list(maps.values())), data.ch_names, titles=titles)
plt.show()

# %% [markdown]
# Both patterns find the source. The filter has strong weights of the opposite sign around it.
#
# Exercise
# --------
# Shuffle the target, and look at the first pattern again. Does it look like noise?
#
# Solution
# --------

# %%
shuffled, pipeline = rng.permutation(target), pipelines["tangent space"]
scores = cross_val_score(pipeline, X, shuffled, groups=data.run, cv=LeaveOneGroupOut())
print(f"shuffled: R² {scores.mean():.2f} on held-out runs")
plot.patterns(estimators.patterns(pipeline.fit(X, shuffled)), data.ch_names)
plt.show()

# %% [markdown]
# No. It is even the planted source again, whose power varies most and so covaries with any fit by
# chance. Interpret patterns only after a held-out score has shown that there is an effect.
