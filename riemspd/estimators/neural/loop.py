"""skorch's nets, taught to train a network on prepared trials."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.utils import TeeGenerator
from torch import Tensor, nn
from torch.utils.data import DataLoader

from riemspd import checks
from riemspd.estimators.neural.examples import Batch, Batches, Examples, batch_on
from riemspd.estimators.neural.network import Network, as_network
from riemspd.estimators.neural.seeding import Randomness

_RESOLVED = 100  # roundings of its mean by which a target must vary


def waits_for_device(device: torch.device) -> bool:
    """Whether reading a value back stalls the work queued on the device."""
    return device.type != "cpu"


class Net(NeuralNet):
    """``module_`` is the user's module, so callbacks see its own names, and it takes raw trials."""

    defaults: ClassVar[dict[str, Any]] = {"callbacks__print_log": None}
    randomness: Randomness

    def initialize_module(self) -> "Net":
        super().initialize_module()
        self.network_: Network = as_network(self.module_)
        return self

    def initialize_criterion(self) -> "Net":
        super().initialize_criterion()
        if hasattr(self.criterion_, "reduction"):
            self.criterion_.reduction = "none"
        return self

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"train_split": None}  # it holds the validation trials

    def torch_compile(self, module: nn.Module, name: str) -> nn.Module:
        return module  # it would hide the names; infer compiles what training runs

    def get_ready(self, examples: Examples) -> None:
        """Check that the criterion suits the examples."""
        weights = examples.weights[examples.rows]
        if not hasattr(self.criterion_, "reduction") and weights.min() < weights.max():
            raise ValueError(
                "The criterion has no reduction, so it cannot weigh trials. Give it one, or pass "
                "class_weight=None and no sample_weight."
            )

    def _some(self, examples: Examples) -> Batch:
        batch = next(iter(Batches(examples, self.batch_size, self.randomness.generator)))
        return batch_on(batch, self.network_.weight.device)

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        if isinstance(dataset, Examples):
            return super().get_iterator(dataset, training)
        return DataLoader(dataset, self.batch_size)  # raw trials, from a callback or a pickle

    def check_data(self, X: Any, y: Any = None) -> None:
        """The estimator has checked them."""

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        if not isinstance(x, Mapping):
            return self.network_.head(self.network_.prepare(torch.as_tensor(x)))
        x = batch_on((dict(x), x["weights"]), self.network_.weight.device)[0]
        outputs = type(self.network_).batch_outputs
        if self.compile:
            outputs = torch.compile(outputs, **self.get_params_for("compile"))
        with self.randomness.lent() if self.module_.training else nullcontext():
            return outputs(self.network_, x["z"], x.get("ids"))

    def get_loss(self, y_pred: Any, y_true: Any, X: Any = None, training: bool = False) -> Tensor:
        """The weighted mean of the trials' losses, in training with the model's own penalty."""
        inputs, targets = batch_on((dict(X), y_true), y_pred.device)
        losses = self.criterion_(*self._compared(y_pred, targets))
        losses = losses.reshape(len(y_pred) if losses.ndim else 1, -1).mean(1)
        penalty = self.network_.penalty(inputs["z"]) if training else None
        return ((losses if penalty is None else losses + penalty) * inputs["weights"]).mean()

    def run_single_epoch(
        self, iterator: Any, training: bool, prefix: str, step_fn: Any, **fit_params: Any
    ) -> None:
        """As skorch's, but on a GPU the losses and checks are read back once, at the end."""
        if iterator is None:
            return
        deferred, records = waits_for_device(self.network_.weight.device), []
        with checks.deferred_checks() if deferred else nullcontext():
            for batch in iterator:
                self.notify("on_batch_begin", batch=batch, training=training)
                step = step_fn(batch, **fit_params)
                loss = step["loss"].detach()
                self.history.record_batch(f"{prefix}_loss", loss if deferred else loss.item())
                self.history.record_batch(f"{prefix}_batch_size", len(batch[1]))
                records.append(self.history[-1]["batches"][-1])
                self.notify("on_batch_end", batch=batch, training=training, **step)
        if deferred:
            losses = torch.stack([record[f"{prefix}_loss"] for record in records]).tolist()
            for record, value in zip(records, losses, strict=True):
                record[f"{prefix}_loss"] = value
        self.history.record(f"{prefix}_batch_count", len(records))

    def _compared(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """What the criterion gets."""
        raise NotImplementedError


class ClassifierNet(Net, NeuralNetClassifier):
    """The module gives logits, whichever of torch's two forms of cross-entropy is used."""

    defaults = Net.defaults | {
        "criterion": nn.CrossEntropyLoss,
        "predict_nonlinearity": partial(torch.softmax, dim=-1),
    }

    @property
    def classes_(self) -> NDArray:
        """Callbacks see each class as its index."""
        return np.arange(self.n_classes)

    def on_train_begin(self, net: Any, X: Any = None, **kwargs: Any) -> None:
        self.n_classes = int(X.targets.max()) + 1

    def _compared(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logarithms = isinstance(self.criterion_, nn.NLLLoss)
        return outputs.log_softmax(-1) if logarithms else outputs, targets


class RegressorNet(Net, NeuralNetRegressor):
    """The module answers in the targets' unit, but learns as if they were standardised."""

    target_mean: Tensor
    target_scale: Tensor

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Tensor]:
        self.optimizer_.zero_grad()
        step = self.train_step_single(batch, **fit_params)
        parameters = TeeGenerator(self.get_all_learnable_params())
        self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        with self._standardized():
            self.optimizer_.step()
        return step

    @torch.no_grad()
    def get_ready(self, examples: Examples) -> None:
        """Also move an untrained last layer, which suits standardised targets, to their unit."""
        super().get_ready(examples)
        spread = examples.y.std(0, correction=0)
        like = self.network_.weight.real
        rounding = examples.y.mean(0).abs() * torch.finfo(like.dtype).eps
        if ((spread > 0) & (spread < _RESOLVED * rounding)).any():
            raise ValueError(
                f"y varies too little beside its mean for {like.dtype}. Subtract an offset from y, "
                "or pass module__dtype=torch.float64."
            )
        self.target_mean = examples.y.mean(0).to(like)
        self.target_scale = spread.where(spread > 0, 1).to(like)
        self.module_.eval()
        x, y = self._some(examples)
        outputs, layer = self.infer(x), self.network_.linear_layers[-1]
        if layer.bias is None or outputs.shape[1:] != layer.bias.shape:
            raise ValueError(
                f"The module must end in a torch.nn.Linear with a bias and {y.shape[1]} output(s)."
            )
        y, moved = y.to(outputs), outputs * self.target_scale + self.target_mean
        after, before = (((guess - y) / self.target_scale).norm() for guess in (moved, outputs))
        if after < before / 2:
            self._to_unit(layer)

    def _compared(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs / self.target_scale, targets / self.target_scale

    @contextmanager
    def _standardized(self) -> Iterator[None]:
        """Show the optimiser the last layer as it would be for standardised targets."""
        layer, scale = self.network_.linear_layers[-1], self.target_scale
        with torch.no_grad():
            layer.bias.sub_(self.target_mean)
            for tensor, factor in ((layer.weight, scale[:, None]), (layer.bias, scale)):
                tensor.div_(factor)
                if tensor.grad is not None:
                    tensor.grad.mul_(factor)
        try:
            yield
        finally:
            self._to_unit(layer)

    @torch.no_grad()
    def _to_unit(self, layer: nn.Linear) -> None:
        layer.weight.mul_(self.target_scale[:, None])
        layer.bias.mul_(self.target_scale).add_(self.target_mean)
