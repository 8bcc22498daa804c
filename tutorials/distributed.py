"""
Training on several processes
=============================

Every model trains under ``DistributedDataParallel`` with nothing to convert. Once a process group
exists, batch-norm statistics, the stored scale and the fitted graph are measured over the trials
of all ranks. Every rank must therefore make the same training, ``fit_graph`` and ``adapt`` calls,
while prediction needs no other rank.

This script trains GraphCSPNet on simulated motor imagery. To start two processes on one machine::

    torchrun --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 \\
        --local-addr=127.0.0.1 tutorials/distributed.py

Started with ``python``, it is a group of one. On GPUs, use the ``"nccl"`` backend, and move the
model and each batch to the rank's device.
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

from riemspd.datasets import make_motor_imagery
from riemspd.models import GraphCSPNet
from riemspd.optim import RiemannianAdam

if dist.is_torchelastic_launched():
    dist.init_process_group("gloo")
else:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)

# %%
# Each rank takes its own share of the training trials. The shares are equal, so that all ranks
# take the same number of steps.

bands = [(low, low + 4) for low in range(4, 28, 4)]
data = make_motor_imagery(n_trials=192).filter(bands).crop(0.5, 3.5)
X, y = torch.from_numpy(data.X), torch.from_numpy(data.y)
n_train = 128 // ranks * ranks
share = TensorDataset(X[rank:n_train:ranks], y[rank:n_train:ranks])
batches = DataLoader(share, batch_size=32 // ranks, shuffle=True)

# %%
# ``fit_graph`` gets this rank's share, and joins it with the others'.

model = GraphCSPNet(n_chans=21, n_outputs=2, n_freqs=len(bands), n_patches=1)
model.fit_graph(share.tensors[0])
parallel = DistributedDataParallel(model)
optimizer = RiemannianAdam(parallel.parameters(), lr=1e-3)

for _ in range(10):
    for signals, labels in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(parallel(signals), labels).backward()
        optimizer.step()

# %%
# All ranks now hold the same model, so any one of them may save it or predict with it.

with torch.no_grad():
    accuracy = (model.eval()(X[n_train:]).argmax(1) == y[n_train:]).float().mean()
report = f"rank {rank}: scale {model.scale.amplitude:.4e} V, held-out accuracy {accuracy:.2f}\n"
print(report, end="")  # in one write, or the ranks' lines could run into each other
dist.destroy_process_group()
