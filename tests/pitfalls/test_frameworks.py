"""Process groups, FSDP and Lightning. Three gloo processes on loopback run all cases in turn."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from riemspd import nn, optim
from tests.habits_support import MODELS, manifolds
from tests.layers_support import two_classes

RANKS = 3
TSMNET = MODELS["TSMNet"]._replace(extra=())


def statistics(model):
    return [model.scale.amplitude, model.norm.running_mean[0]]


def own_groups(rank):
    group = [dist.new_group([0, 1]), dist.new_group([2])][rank // 2]
    model = TSMNET.build()
    DistributedDataParallel(model, process_group=group)(
        (1 + rank) * TSMNET.data(rank)
    ).sum().backward()
    return statistics(model)


def uneven_batches(rank):
    model = TSMNET.build()
    parallel = DistributedDataParallel(model)
    with Join([parallel]):
        TSMNET.train(parallel, range(1 + rank))
    return [weight.detach() for weight in model.parameters()]


def sharded(rank):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (RANKS,))
    head = nn.RHOP(4, 2)  # which has no weight on a manifold
    fully_shard(head, mesh=mesh)
    optimizer = optim.RiemannianAdam(head.parameters())
    head(torch.randn(8, 6, 4)).square().sum().backward()
    optimizer.step()
    try:
        fully_shard(MODELS["SPDNet"].new(), mesh=mesh)
    except TypeError as error:
        return str(error)


def alone(rank):
    if rank == 0:
        from riemspd.estimators import MDM, SPDClassifier

        x, y = (part.numpy() for part in two_classes(16, 3, 40))
        matrices = x @ x.swapaxes(1, 2)
        network = SPDClassifier(TSMNET.new(), max_epochs=1, verbose=False).fit(x, y)
        return MDM().fit(matrices, y).score(matrices, y), len(network.predict(x))


def worker(rank, folder):
    address = f"file://{folder}/store"
    dist.init_process_group("gloo", address, timedelta(minutes=2), rank=rank, world_size=RANKS)
    for case in (own_groups, sharded, uneven_batches, alone):
        torch.save(case(rank), f"{folder}/{case.__name__}{rank}.pt")


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    code = "from tests.pitfalls.test_frameworks import worker; worker({}, {!r})"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        ranks = [
            subprocess.Popen(
                [sys.executable, "-c", code.format(rank, str(folder))],
                cwd=Path(__file__).parents[2],
            )
            for rank in range(RANKS)
        ]
    try:
        for rank in ranks:
            rank.wait(timeout=600)
    finally:
        for rank in ranks:
            rank.kill()
    return lambda case, rank: torch.load(folder / f"{case.__name__}{rank}.pt")


@pytest.mark.slow
def test_each_process_group_has_its_own_statistics(outcome):
    for group in ([0, 1], [2]):
        model = TSMNET.build()
        model(torch.cat([(1 + rank) * TSMNET.data(rank) for rank in group]))
        for rank in group:
            assert_close(outcome(own_groups, rank), statistics(model), rtol=1e-4, atol=0)


@pytest.mark.slow
def test_join_trains_with_unequal_numbers_of_batches(outcome):
    weights = [outcome(uneven_batches, rank) for rank in range(RANKS)]
    assert_close(weights[1:], weights[:-1], rtol=0, atol=0)
    assert not torch.equal(weights[0][-1], TSMNET.build().classifier.bias)


@pytest.mark.slow
def test_sharding_a_weight_on_a_manifold_is_an_error(outcome):
    assert "DistributedDataParallel" in outcome(sharded, 0)


@pytest.mark.slow
def test_estimators_wait_for_no_other_rank(outcome):
    assert outcome(alone, 0) == (1.0, 16)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [pytest.param("GraphCSPNet", marks=pytest.mark.slow), "TSMNet"])
@pytest.mark.parametrize("averaging", ["SWA", "EMA"])
def test_lightning_averages_weights(name, averaging, tmp_path):
    import lightning
    from lightning.pytorch import callbacks

    example = MODELS[name]

    class Decoder(optim.ProjectAverages, lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = example.build()

        def training_step(self, seed):
            return example.loss(self.model, seed)

        validation_step = test_step = training_step

        def configure_optimizers(self):
            return optim.RiemannianAdam(self.parameters(), lr=0.05)

    average = callbacks.EMAWeightAveraging(decay=0.7, use_buffers=False)
    if averaging == "SWA":
        average = callbacks.StochasticWeightAveraging(0.05, swa_epoch_start=1, device=None)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"accelerator": "cpu", "default_root_dir": tmp_path, **quiet}
    decoder, seeds = Decoder(), torch.utils.data.DataLoader([0, 1], batch_size=None)
    trainer = lightning.Trainer(max_epochs=3, callbacks=[average], **options)
    trainer.fit(decoder, seeds, seeds)
    assert manifolds(decoder.model) == manifolds(example.new())
    assert example.call(decoder.model.eval()).isfinite().all()
    checkpoint = trainer.checkpoint_callback.best_model_path
    # In torch 2.9, the state of its own SWALR holds a function.
    plain = averaging != "SWA" or "state_dict" in vars(torch.optim.swa_utils.SWALR)
    restored = Decoder.load_from_checkpoint(checkpoint, weights_only=plain)
    lightning.Trainer(**options).test(restored, seeds, verbose=False)
