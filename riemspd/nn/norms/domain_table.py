"""The buffers in which a batch norm keeps each domain's statistics."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riemspd.nn.norms.batchnorm import Normalization

# Rows set aside for domains to come: weight averaging copies buffers, so their shape must hold.
_ROWS = 128


class Statistics(NamedTuple):
    """One row for each domain. The fields are also the names of the buffers."""

    domains: Tensor
    running_mean: Tensor
    running_var: Tensor
    trials_seen: Tensor


class DomainTable(Normalization):
    """Running statistics with a row for each domain, in the order in which they were first seen."""

    domains: Tensor
    trials_seen: Tensor
    checksum: Tensor

    def _check_table(self) -> None:
        """Averaging integers rounds them down, which would swap one domain for another."""
        if not torch.equal(_checksum(self.domains, self.checksum), self.checksum):
            raise ValueError(
                "The numbers of the stored domains were averaged, so their statistics are mixed "
                "up. Build torch's AveragedModel with use_buffers=False."
            )

    def _blank(self, domains: Tensor, like: Tensor) -> Statistics:
        """The statistics of domains that were never seen."""
        identity = torch.eye(self.num_features, device=like.device, dtype=like.dtype)
        means = identity.repeat(len(domains), 1, 1)
        return Statistics(domains, means, like.new_ones(len(domains)), torch.zeros_like(domains))

    def _lookup(self, domains: Tensor) -> Statistics:
        """A copy of these domains' statistics."""
        rows, slots = ((domains[:, None] == self.domains) & (self.trials_seen > 0)).nonzero().T
        blank = self._blank(domains, self.running_mean)._asdict()
        return Statistics(
            *(values.index_put((rows,), getattr(self, key)[slots]) for key, values in blank.items())
        )

    @torch.inference_mode(False)  # or buffers made in inference mode could not be trained later
    def _store(self, new: Statistics) -> None:
        taken = self.domains[self.trials_seen > 0].tolist()
        table = {domain: slot for slot, domain in enumerate(taken)}
        slots = new.domains.new_tensor(
            [table.setdefault(d, len(table)) for d in new.domains.tolist()]
        )
        if len(table) > len(self.domains):
            old = self._lookup(new.domains.new_tensor(taken))
            self._register_statistics(self.running_mean, 2 * len(table))
            self._store(old)
        for key, values in new._asdict().items():
            getattr(self, key)[slots] = values
        self.checksum.copy_(_checksum(self.domains, self.checksum))

    def _register_statistics(self, like: Tensor, rows: int = _ROWS) -> None:
        domains = like.new_zeros(rows, dtype=torch.int64)
        for key, values in self._blank(domains, like)._asdict().items():
            self.register_buffer(key, values)
        self.register_buffer("checksum", _checksum(domains, like))

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *args: Any) -> None:
        whole = all(isinstance(state.get(prefix + key), Tensor) for key in Statistics._fields)
        if whole and (rows := state[prefix + "domains"].numel()) != len(self.domains):
            self._register_statistics(self.running_mean, rows)
        super()._load_from_state_dict(state, prefix, *args)


def _checksum(domains: Tensor, like: Tensor) -> Tensor:
    """Small whole floats: exact in any precision, and not linear, so that an average shows."""
    return ((domains % 251).square() % 251).to(like.dtype)
