"""Geometry and training steps on a GPU, at small and large sizes, beside peers on the same one."""

from dataclasses import replace

from benchmarks import geometry, models

OPERATIONS = ["eigh", "logm", *(f"{name} dist" for name in geometry.METRICS), "AIRM mean"]
SIZES = [
    (64, 22, "float32"),
    (4096, 8, "float32"),
    (4096, 22, "float32"),
    (4096, 22, "float64"),
    (512, 64, "float32"),
    (64, 128, "float32"),
]
TOO_LARGE_TO_CAPTURE = ["EEGSPDNet"]  # its matrices have 220 rows


def _on_the_device(case):
    def build(device):
        return {who: f for who, f in case.build(device).items() if "NumPy" not in who}

    return replace(case, build=build)


def batches():
    for size in SIZES:
        for operation in OPERATIONS:
            yield _on_the_device(geometry.case(operation, *size))
        yield geometry.case("logm", *size, mode="backward")


def steps():
    yield from models.highlights()
    for name in ("GraphCSPNet", "SPDNet", "TSMNet"):
        yield models.case(name, 1024 if name != "GraphCSPNet" else 256, 22, 1000)


def captured_steps():
    for name in models.NAMES:
        if name not in TOO_LARGE_TO_CAPTURE:
            trials = 32 if name == "TensorCSPNet" else 64
            yield models.case(name, trials, 22, 1000, models.captured_step)
