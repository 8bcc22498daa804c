"""The answers that a stored file's contents give today, beside those stored with them.

``python -m tests.stored.answers OUTPUT FILE ...`` writes today's to an ``.npz`` file.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import riemspd
from tests.storage_support import answers
from tests.stored import assemblies
from tests.stored.sessions import replay


def load(path):
    """Only the assemblies hold classes of the user's."""
    return riemspd.load(path, trusted=assemblies.TRUSTED if path.stem == "assemblies" else ())


def compared(stored):
    """Today's answer and the stored one, by a description of the question."""
    if "logits" in stored:
        return {"logits": (stored["model"](*stored["inputs"]).detach(), stored["logits"])}
    if "questions" in stored:
        found = answers(stored["estimator"], *stored["questions"])
        return {method: (found[method], answer) for method, answer in stored["answers"].items()}
    if "calls" in stored:
        pairs, stage = {}, "loaded"
        both = zip(replay(stored["estimator"], stored), stored["answers"], strict=True)
        for (method, _, keywords), pair in zip(stored["calls"], both, strict=True):
            if method == "adapt":
                stage = "adapted"
            else:
                pairs[f"{stage} {keywords.get('domains', [None])[0]} {method}"] = pair
        return pairs
    return {
        name: (torch.stack(assemblies.outputs(thing, x)), torch.stack(expected))
        for name, (thing, x, expected) in stored.items()
    }


def todays(paths):
    return {
        f"{path.parent.name} {path.stem} {question}": np.asarray(found)
        for path in paths
        for question, (found, _) in compared(load(path)).items()
    }


if __name__ == "__main__":
    print(riemspd.__file__)
    np.savez(sys.argv[1], **todays(map(Path, sys.argv[2:])))
