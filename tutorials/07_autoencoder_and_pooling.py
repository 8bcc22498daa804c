"""
7. Compressing covariances, and pooling tokens
==============================================

SPD layers are not only for classifying EEG. The first half of this tutorial compresses covariances
with the autoencoder SPDNetAE. The second puts RHOP, a covariance pooling head, on a small
transformer.

The EEG and the token sequences are **simulated**.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch

from riemspd import SPD, datasets, nn, plot, signal
from riemspd.models import SPDNetAE
from riemspd.optim import RiemannianAdam

# For real recordings: data = datasets.load_physionet_mi([1, 4, 7, 8])
data = datasets.make_motor_imagery(n_trials=60, n_subjects=4)
S = signal.covariance(data.filter((8, 30)).crop(0.5, 3.5).X)
held_out = data.run == data.run.max()
train, test = S[~held_out], S[held_out]

# %% [markdown]
# An autoencoder that stays in the cone
# -------------------------------------
# A 21 × 21 covariance has 231 free numbers. The encoder's BiMaps take it down to a 6 × 6 code with
# 21, and the decoder climbs back by steps Z → WZWᵀ + B. The code and the reconstruction are SPD,
# and the loss is the squared distance from the input to its reconstruction, by default under LEM.
#
# WZWᵀ has only the rank of Z. The learned SPD offset B fills in the other eigenvalues.


# %%
def fit_autoencoder(**options):
    torch.manual_seed(0)
    model = SPDNetAE(21, bimap_dims=(12, 6), input_type="cov", **options)
    optimizer = RiemannianAdam(model.parameters(), lr=0.03)
    losses = []
    for _ in range(100):
        optimizer.zero_grad()
        model.train().reconstruction_loss(train, model.autoencode(train)).backward()
        optimizer.step()
        with torch.no_grad():
            losses.append(model.eval().reconstruction_loss(test, model.autoencode(test)).item())
    return model, losses


model, losses = fit_autoencoder()
with torch.no_grad():
    codes, decoded = model.encode(test), model.autoencode(test)

# %% [markdown]
# A loss means little alone. The baseline to beat is to ignore the input and always answer the
# training mean.

# %%
M = SPD("LEM")
baseline = M.dist2(test, M.mean(train)).mean()
print(f"Held-out loss: {losses[-1]:.2f}. Always answering the mean: {baseline:.2f}.")

fig, axes = plt.subplots(2, 2, figsize=(9.5, 7.6), layout="constrained")
axes[0, 0].plot(losses, color=plot.COLORS[0], label="SPDNetAE")
axes[0, 0].axhline(baseline, color="black", linestyle=":", label="the training mean")
axes[0, 0].set(title="Training", xlabel="step", ylabel="held-out loss", ylim=(0, 3 * baseline))
axes[0, 0].legend()
subjects = [f"subject {subject}" for subject in data.subject[held_out]]
plot.embedding(codes, subjects, metric=M, ax=axes[0, 1]).set_title("The held-out codes")
for ax, title, matrices in zip(axes[1], ("A trial", "Decoded"), (test, decoded), strict=True):
    plot.matrix(1e12 * matrices[0], data.ch_names, limit=1e12 * test[0].max(), unit="µV²", ax=ax)
    ax.set_title(title)
plt.show()

# %% [markdown]
# The autoencoder beats the baseline, though much of the error remains: each trial also varies in
# many small ways of its own, which 21 numbers cannot hold. It keeps the largest differences, which
# here are those between subjects, without having been told of them. To keep the classes too,
# add the cross-entropy of the logits ``model(x)`` to the loss.
#
# RHOP: pooling by covariance
# ---------------------------
# A transformer usually ends by averaging its tokens, which discards how they vary together. RHOP
# fits a Gaussian to the tokens, writes its mean and covariance as one SPD matrix, and adds a linear
# map of that matrix's tangent vector to the average.
#
# In this task, the tokens of both classes have mean 0 and variance 1 in every feature. The classes
# differ only in the sign of the correlation between the first two features.


# %%
def sequences(count, length=32):
    labels = torch.randint(2, (count,))
    tokens = torch.randn(count, length, 8)
    correlation = 0.4 * (2 * labels[:, None] - 1)
    tokens[..., 1] = correlation * tokens[..., 0] + (1 - 0.4**2) ** 0.5 * tokens[..., 1]
    return tokens, labels


class MeanPool(torch.nn.Module):
    def forward(self, tokens):
        return tokens.mean(-2)


def learning_curve(pool, depth, steps=100):
    """Train on new sequences at each step, and return the test accuracy at every tenth."""
    sizes = {"d_model": 16, "nhead": 2, "dim_feedforward": 32, "dropout": 0.0}
    blocks = [torch.nn.TransformerEncoderLayer(**sizes, batch_first=True) for _ in range(depth)]
    network = torch.nn.Sequential(torch.nn.Linear(8, 16), *blocks, pool, torch.nn.Linear(16, 2))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)  # RHOP has no constrained weight
    (test_tokens, test_labels), curve = sequences(500), {}
    for step in range(steps + 1):
        if step % 10 == 0:
            with torch.no_grad():
                curve[step] = (network(test_tokens).argmax(-1) == test_labels).float().mean().item()
        tokens, labels = sequences(32)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(tokens), labels).backward()
        optimizer.step()
    return curve


torch.manual_seed(0)
fig, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for depth, title in enumerate(("No transformer block", "One transformer block")):
    for i, (name, pool) in enumerate({"RHOP": nn.RHOP(16, 4), "mean": MeanPool()}.items()):
        steps, accuracy = np.transpose(list(learning_curve(pool, depth).items()))
        axes[depth].plot(steps, 100 * accuracy, color=plot.COLORS[i], marker="os"[i], label=name)
        print(f"{title:22} {name:5} {accuracy[-1]:.1%}")
    axes[depth].set(title=title, xlabel="step")
axes[0].set_ylabel("test accuracy (%)")
axes[0].legend(title="pooling")
plt.show()

# %% [markdown]
# With only linear layers before it, the average carries no information and stays at chance, while
# RHOP solves the task in a few steps. A transformer block can learn to form products of features,
# and on a task this easy that rescues the average: the two then end level. RHOP supplies those
# products without their having to be learned. In your own model, classify
# ``RHOP(D)(tokens, cls_token, mask)`` in place of the class token.
#
# Real data tell :doc:`the same story </pooling>`. RHOP helps a shallow transformer on EEG, and a
# pretrained backbone's first block on textures. By its last block the backbone has formed the
# products itself, and with only five examples a class there are too few to fit them. There, the
# plain average does as well.
#
# Exercise
# --------
# Train the autoencoder with ``offset=False``. Guess the loss first, and then explain it from
# the eigenvalues of the reconstructions.
#
# Solution
# --------

# %%
plain, plain_losses = fit_autoencoder(offset=False)
print(f"Held-out loss without the offset: {plain_losses[-1]:.0f}")

stack = torch.stack([test[0], decoded[0], plain.autoencode(test[:1])[0]])
ax = plot.spectra(stack, ["a trial", "decoded with the offset", "decoded without"])
ax.set_ylabel("eigenvalue (V²)")
plt.show()

# %% [markdown]
# Beyond the code's six, the eigenvalues stay at the decoder's small ridge ``eps``. They are wrong
# by orders of magnitude, which a logarithmic distance punishes, and no choice of W can lift them.
