"""
12. Connectomes on the elliptope
================================

The size of an fMRI signal says more about the scanner than about the brain, so each region is
scaled to unit variance and only the *correlations* remain. Correlation matrices fill a small,
curved slice of the cone. This tutorial draws it, averages on it, and then tells two groups of
people apart.

The fMRI here is **simulated**.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from riemspd import SPD, Correlation, plot, signal
from riemspd.estimators import TangentSpace

# %% [markdown]
# The elliptope
# -------------
# Three regions have three correlations, but not any three will do: if A follows B and B follows C,
# then A cannot oppose C. The possible ones fill a pillow with four corners, the *elliptope*. On its
# surface the matrix is singular, and one region is a mixture of the other two.
#
# ``Correlation`` has three metrics. Each stretches the pillow to fill all of space, with the
# surface infinitely far away, so a geodesic can go on for ever without leaving. The dotted ends
# below go on beyond the two matrices.


# %%
def three_regions(ab, ac, bc):
    return torch.tensor([[1, ab, ac], [ab, 1, bc], [ac, bc, 1]], dtype=torch.float64)


def entries(C):
    return C[..., 0, 1], C[..., 0, 2], C[..., 1, 2]


A, B = three_regions(0.8, 0.6, 0.1), three_regions(-0.6, 0.3, 0.45)

ax = plt.figure(figsize=(6.5, 5.5), layout="constrained").add_subplot(projection="3d")
a, b = np.meshgrid(np.linspace(0, np.pi, 25), np.linspace(0, 2 * np.pi, 49))
ax.plot_wireframe(np.cos(a), np.cos(b), np.cos(a + b), rstride=3, cstride=3, color="0.8", lw=0.5)
for name, color in zip(("OLM", "LSM", "ECM"), plot.COLORS, strict=False):
    M = Correlation(name)
    ax.plot(*entries(M.geodesic(torch.linspace(0, 1, 30), A, B)), color=color, lw=2, label=name)
    ax.plot(*entries(M.geodesic(torch.linspace(-1, 2, 90), A, B)), color=color, linestyle=":")
ax.scatter(*entries(torch.stack([A, B])), color="black", depthshade=False)
ax.set(xlabel="A with B", ylabel="A with C", zlabel="B with C")
ax.locator_params(nbins=4)
ax.view_init(20, -65)
ax.grid(False)
ax.legend()
plt.show()

# %% [markdown]
# Why not the cone's own metrics? Their geodesics leave the slice, so a mean of correlation matrices
# is no longer one.

# %%
for M in SPD("AIRM"), Correlation("OLM"):
    print(f"diagonal of the mean on the {M}:", M.mean([A, B]).diagonal().numpy().round(2))

# %% [markdown]
# Two groups of people
# --------------------
# Twelve regions form three networks, in each of which every region drives the others. In patients,
# regions 3 and 4 also have a direct link. People differ in how tightly each network holds together,
# and their scans differ in length and gain.

# %%
rng = np.random.default_rng(0)
network = np.repeat([0, 1, 2], 4)
same_network = (network[:, None] == network) - np.eye(12)
y = np.arange(120) % 2


def scan(patient):
    links = same_network * rng.uniform(0.24, 0.31, 3)[network]
    precision = np.eye(12) - links
    precision[3:5, 3:5] += 0.3 * patient * np.array([[1, -1], [-1, 1]])
    samples = rng.multivariate_normal(np.zeros(12), np.linalg.inv(precision), rng.integers(60, 120))
    return rng.uniform(50, 200, (12, 1)) * samples.T


# nilearn's series are (samples, regions): pass [series.T for series in subjects].
C = signal.correlation([scan(patient) for patient in y])
M = Correlation("OLM")
controls, patients = M.mean(C[y == 0]), M.mean(C[y == 1])

fig, axes = plt.subplots(1, 3, figsize=(12, 3.7), layout="constrained")
plot.matrix(controls, unit="correlation", ax=axes[0]).set_title("Mean of the controls")
plot.matrix(patients, unit="correlation", ax=axes[1]).set_title("Mean of the patients")
names = np.array(["control", "patient"])[y]
plot.embedding(C, names, metric=M, ax=axes[2]).set_title("Everyone")
plt.show()

# %% [markdown]
# ``signal.correlation`` shrinks a matrix towards the identity only if it is nearly singular, as
# with more regions than samples. That keeps it off the surface. ``shrinkage="lwf"`` shrinks
# further, the more the shorter the scan.
#
# The one new link has made two whole networks correlate, since each region passes on what it hears.
#
# Features
# --------
# For two regions, the OLM chart is Fisher's z = atanh r. For more, it is the matrix logarithm
# without its diagonal, which gives one number for each pair of regions. ``TangentSpace`` takes the
# manifold in place of a metric's name.

# %%
rows, columns = np.triu_indices(12, 1)
scores = cross_val_score(LogisticRegression(), C[:, rows, columns].numpy(), y)
print(f"correlations  {scores.mean():.0%}")
for name in "OLM", "LSM", "ECM":
    pipeline = make_pipeline(TangentSpace(Correlation(name)), LogisticRegression())
    print(f"{name:13} {cross_val_score(pipeline, C.numpy(), y).mean():.0%}")

# %% [markdown]
# All score alike here, since the groups' correlations already differ in plain sight. What the chart
# adds is that its coordinates are easier to read, as the exercise shows.
#
# Exercise
# --------
# Which link differs between the groups? Draw the difference of their mean correlations, and then
# that of their OLM coordinates, which come in the order of ``np.triu_indices``.
#
# Solution
# --------

# %%
difference = torch.zeros(12, 12, dtype=C.dtype)
difference[rows, columns] = M.to_vector(patients, base=controls)

fig, axes = plt.subplots(1, 2, figsize=(9, 3.9), layout="constrained")
plot.matrix(patients - controls, ax=axes[0]).set_title("Patients minus controls: correlations")
plot.matrix(difference + difference.T, ax=axes[1]).set_title("The same in OLM coordinates")
plt.show()
print("The largest change is between regions", divmod(difference.abs().argmax().item(), 12))

# %% [markdown]
# In the correlations, the change is smeared over every pair that the link connects indirectly. The
# logarithm undoes much of that chain, so the link itself stands out more clearly.
