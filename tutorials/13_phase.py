"""
13. What phase adds to a covariance
===================================

A covariance says how much two channels move together, but not which moves first. The
*cross-spectrum* keeps that, as the angle of a complex number. Its matrices are Hermitian and
positive definite, and all that the earlier tutorials did works on them unchanged.

The EEG here is **simulated**.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import hilbert
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from riemspd import SPD, plot, signal
from riemspd.estimators import SPDClassifier, TangentSpace
from riemspd.models import SPDNet

# %% [markdown]
# Who leads?
# ----------
# Two sources share an alpha rhythm. In one class the first leads the second by 60°, and in the
# other it lags by as much. Nothing else differs. Six electrodes record a mixture of them and four
# other sources, with noise.

# %%
SFREQ, ALPHA = 128, [(8, 13)]
rng = np.random.default_rng(0)
mixing = np.eye(6) + 0.3 * rng.standard_normal((6, 6))


def simulate(lags):
    """Sources, and the EEG in volts, for trials with these lags in degrees."""
    sources = signal.filter_bank(rng.standard_normal((len(lags), 6, 3 * SFREQ)), SFREQ, ALPHA)
    sources = sources[:, 0].numpy()
    delayed = hilbert(sources[:, 0]) * np.exp(-1j * np.radians(lags))[:, None]
    sources[:, 1] = 0.8 * delayed.real + 0.6 * sources[:, 1]
    return sources, 2e-5 * (mixing @ sources + 0.2 * rng.standard_normal(sources.shape))


y = np.arange(400) % 2
names = np.array(["first leads", "first lags"])
sources, X = simulate(np.array([60, -60])[y])

fig, axes = plt.subplots(2, figsize=(8, 3.6), sharex=True, sharey=True, layout="constrained")
time = np.arange(SFREQ, 2 * SFREQ) / SFREQ
for ax, trial, name in zip(axes, sources[..., SFREQ : 2 * SFREQ], names, strict=False):
    ax.plot(time, trial[0], color=plot.COLORS[2], label="first source")
    ax.plot(time, trial[1], color=plot.COLORS[3], linestyle="--", label="second source")
    ax.set(title=name, yticks=[])
axes[1].set_xlabel("time (s)")
fig.legend(handles=axes[0].lines, loc="outside upper right", ncols=2)
plt.show()

# %% [markdown]
# The cross-spectrum
# ------------------
# For a lag φ, the covariance of two rhythms is proportional to cos φ, which is the same for φ and
# −φ. Entry (i, j) of the cross-spectrum is proportional to cos φ + i sin φ. So its real part is the
# covariance in that band, and its imaginary part is new.

# %%
S = signal.cross_spectrum(X, SFREQ, ALPHA)[:, 0]  # (trials, bands, C, C), of which one band
print(S.shape, S.dtype)

fig, ax = plt.subplots(figsize=(5.5, 4.4), layout="constrained")
for label, name in enumerate(names):
    entry = 1e12 * S[y == label, 0, 1]
    ax.scatter(entry.real, entry.imag, s=10, c=plot.COLORS[label], marker="os"[label], label=name)
ax.axhline(0, color="0.7", linewidth=0.8)
ax.set(xlabel="real part: the covariance (µV²)", ylabel="imaginary part (µV²)", aspect="equal")
ax.set_title("Electrodes 0 and 1, one point a trial")
fig.legend(loc="outside lower center", ncols=2)
plt.show()

# %% [markdown]
# The classes are mirror images, and a covariance sees only their shadow on the horizontal axis.
#
# The same geometry
# -----------------
# Every formula of ``SPD`` holds with the conjugate transpose in place of the transpose. A tangent
# vector has C² real coordinates: the C(C + 1)/2 of a covariance, and C(C − 1)/2 imaginary parts.

# %%
M = SPD("AIRM")
for name, matrices in {"real parts": S.real, "cross-spectra": S}.items():
    distance = M.dist(M.mean(matrices[y == 0]), M.mean(matrices[y == 1]))
    print(f"{name:14} {M.to_vector(matrices).shape[-1]} coordinates, means {distance:.2f} apart")

# %% [markdown]
# Decoding
# --------
# Estimators take complex matrices as they come. Given them, ``SPDClassifier`` builds a network
# whose BiMap weights are complex too. By hand, that is
# ``SPDNet(6, 2, input_type="cov", dtype=torch.complex64)``.

# %%
covariances = signal.covariance(signal.filter_bank(X, SFREQ, ALPHA)[:, 0])
accuracy = {}
for kind, matrices in {"covariances": covariances.numpy(), "cross-spectra": S.numpy()}.items():
    decoders = {
        "tangent space": make_pipeline(TangentSpace(), LogisticRegression()),
        "SPDNet": SPDClassifier(SPDNet, max_epochs=10, random_state=0, verbose=False),
    }
    for name, decoder in decoders.items():
        decoder.fit(matrices[:200], y[:200])
        accuracy[kind, name] = decoder.score(matrices[200:], y[200:])
        print(f"{kind:14} {name:14} {accuracy[kind, name]:.0%}")

# %% [markdown]
# No decoder can do better than chance on the covariances, since both classes have the same ones.
# With phase, the problem is easy.
#
# Exercise
# --------
# Electrodes also correlate because one source reaches several at once, through the skull. Does that
# *volume conduction* show in the imaginary part? Simulate trials with no lag, and compare the
# imaginary part of their mean with that of the first class.
#
# Solution
# --------
# Dividing by the channels' amplitudes gives the *coherency*, whose entries are at most 1 in size.

# %%
in_phase = signal.cross_spectrum(simulate(np.zeros(200))[1], SFREQ, ALPHA)[:, 0]

fig, axes = plt.subplots(2, 2, figsize=(8, 6.6), layout="constrained")
for row, (name, spectra) in zip(axes, {"No lag": in_phase, "60°": S[y == 0]}.items(), strict=True):
    mean = M.mean(spectra)
    amplitudes = mean.diagonal().real.sqrt()
    coherency = mean / amplitudes.outer(amplitudes)
    plot.matrix(coherency.real, limit=1, ax=row[0]).set_title(f"{name}: real part")
    plot.matrix(coherency.imag.abs(), limit=1, ax=row[1]).set_title(f"{name}: |imaginary part|")
plt.show()

# %% [markdown]
# It does not. Mixing is instantaneous, so it fills the real part and can only pass on a lag that
# the sources already have. That is why the imaginary part of coherency serves as a measure of
# connectivity.
