"""RHOP beside mean pooling and a class token: ``python -m benchmarks.pooling [task ...]``.

Every pooling gets the same training, and its own learning rate from the same grid, chosen on
trials that are held out of each training fold. A score is the mean of three seeds.
"""

import argparse
import itertools
from functools import partial

import numpy as np
import torch
from sklearn.model_selection import StratifiedShuffleSplit
from torch import nn

from benchmarks import protocols
from riemspd import linalg, signal
from riemspd.nn import RHOP

POOLINGS = ("mean", "class token", "LEM", "PEM", "LCM")
RATES = (0.001, 0.004, 0.016)
SEEDS = range(3)
STEPS, BATCH = 150, 32

EEG_TASKS = ("hands-across", "2b-sessions", "ssvep-across", "p300-speller")
WIDTH, MOST_TOKENS = 32, 48

TEXTURES = ("kth_tips", "dtd")  # folders with one of images for each class
BACKBONE, PIXELS = "facebook/dinov2-small", 154  # 11 by 11 patches
DEPTHS, SHOTS = (1, 12), (5, 40)


class Head(nn.Module):
    """Logits from tokens ``(batch, 1 + tokens, width)``, of which the first is the class token."""

    def __init__(self, pooling, width, n_classes):
        super().__init__()
        self.pooling, self.linear = pooling, nn.Linear(width, n_classes)
        self.rhop = RHOP(width, metric=pooling) if pooling in POOLINGS[2:] else None

    def forward(self, tokens):
        if self.rhop is not None:
            return self.linear(self.rhop(tokens[:, 1:]))
        return self.linear(tokens[:, 1:].mean(1) if self.pooling == "mean" else tokens[:, 0])


class Transformer(nn.Module):
    """One block on short windows of all channels, ``(batch, tokens, features)``."""

    def __init__(self, pooling, shape, n_classes):
        super().__init__()
        n_tokens, n_features = shape
        self.embed = nn.Linear(n_features, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(1 + n_tokens, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, batch_first=True)
        self.head = Head(pooling, WIDTH, n_classes)

    def forward(self, x):
        tokens = nn.functional.pad(self.embed(x), (0, 0, 1, 0))  # room for the class token
        return self.head(self.block(tokens + self.positions))


def probabilities(build, x, y, training, test, rate, seed):
    """Train a new network on batches that hold the classes alike, and apply it to ``test``."""
    torch.manual_seed(seed)
    network, labels = build(), torch.from_numpy(y[training])
    optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=STEPS)
    draws = torch.multinomial(1 / labels.bincount()[labels], STEPS * BATCH, replacement=True)
    for batch in draws.split(BATCH):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x[training[batch]]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return network.eval()(x[test]).softmax(-1).numpy()


def score(metric, y, found):
    return protocols.SCORES[metric](y, found[:, 1] if metric == "AUC" else found.argmax(1))


def tuned_scores(build, x, y, metric, training, test, inner, seeds):
    """The test score for each seed, at the rate that does best on the ``inner`` split."""
    run, (fitted, held) = partial(probabilities, build, x, y), (training[part] for part in inner)
    rate = max(RATES, key=lambda rate: score(metric, y[held], run(fitted, held, rate, seeds[0])))
    return [100 * score(metric, y[test], run(training, test, rate, seed)) for seed in seeds]


def eeg_tokens(task, training):
    """Windows of the signals, whitened by their domain's trials or else by the training ones."""
    x = torch.from_numpy(task.X).clone()
    parts = [(training, task.subject == task.subject[training[0]])]
    if task.domains is not None:
        keys = np.unique(np.c_[task.subject, task.domains], axis=0, return_inverse=True)[1]
        parts = [(keys == key,) * 2 for key in np.unique(keys)]
    for measured, members in parts:
        mean = signal.covariance(x[measured].double()).mean(0)
        x[members] = linalg.invsqrtm(signal.shrink(mean, 0.02)).float() @ x[members]
    length = -(-x.shape[-1] // MOST_TOKENS)
    return x.unfold(-1, length, length).transpose(1, 2).flatten(2)


def eeg(name):
    task, found = protocols.TASKS[name](), {pooling: [] for pooling in POOLINGS}
    y = task.y.astype(np.int64)
    for training, test in task.splits():
        x, inner = eeg_tokens(task, training), task.inner_folds(training)[-1]
        for pooling, scores in found.items():
            build = partial(Transformer, pooling, x.shape[1:], y.max() + 1)
            scores.append(tuned_scores(build, x, y, task.metric, training, test, inner, SEEDS))
    yield name, [np.mean(scores, 0) for scores in found.values()]


@torch.no_grad()
def image_tokens(paths):
    """The frozen backbone's normalised tokens after each of ``DEPTHS`` blocks."""
    from PIL import Image, ImageOps
    from transformers import AutoModel
    from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    backbone, found = AutoModel.from_pretrained(BACKBONE).eval(), []
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        pixels = np.stack([ImageOps.fit(image, (PIXELS, PIXELS)) for image in images]) / 255
        x = torch.from_numpy((pixels - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD).float()
        states = backbone(x.permute(0, 3, 1, 2), output_hidden_states=True).hidden_states
        found.append([backbone.layernorm(states[depth]) for depth in DEPTHS])
    return [torch.cat(tokens) for tokens in zip(*found, strict=True)]


def textures(name):
    """Each seed also draws its own training images. All the other images are tested."""
    paths = sorted((protocols.MORE_DATA / name).glob("*/*"))
    classes, y = np.unique([path.parent.name for path in paths], return_inverse=True)
    by_depth = dict(zip(DEPTHS, image_tokens(paths), strict=True))
    for depth, shots in itertools.product(DEPTHS, SHOTS):
        found = {pooling: [] for pooling in POOLINGS}
        for seed in SEEDS:
            outer = StratifiedShuffleSplit(1, train_size=shots * len(classes), random_state=seed)
            training, test = next(outer.split(y, y))
            held_out = StratifiedShuffleSplit(1, test_size=0.4, random_state=seed)
            inner, x = (
                next(held_out.split(training, y[training])),
                standardized(by_depth[depth], training),
            )
            for pooling, scores in found.items():
                build = partial(Head, pooling, x.shape[-1], len(classes))
                scores += tuned_scores(build, x, y, "accuracy", training, test, inner, [seed])
        yield f"{name}, block {depth}, {shots} images a class", list(found.values())


def standardized(tokens, training):
    """So that the class token and the mean token each vary by 1 over the training images."""
    parts = []
    for part in tokens.tensor_split([1], 1):
        spread, mean = torch.std_mean(part[training].mean(1), 0)
        parts.append((part - mean) / spread)
    return torch.cat(parts, 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pooling", description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*EEG_TASKS, *TEXTURES])
    print(
        "| Task | Mean | Class token | RHOP, LEM | RHOP, PEM | RHOP, LCM |\n|---" + "|--:" * 5 + "|"
    )
    for name in parser.parse_args().tasks:
        for label, scores in (textures if name in TEXTURES else eeg)(name):
            cells = (f"{np.mean(seeds):.1f} ± {np.std(seeds, ddof=1):.1f}" for seeds in scores)
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
