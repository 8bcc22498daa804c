"""The buffers in which a batch norm keeps each domain's statistics."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from riemspd import checks
from riemspd.nn.norms.batchnorm import Normalization

# Rows set aside for domains to come: weight averaging copies buffers, so their shape must hold.
_ROWS = 128

_TRAINING = ("running_mean", "running_var", "trials_seen")
_ADAPTED = ("adapted_mean", "adapted_var", "trials_adapted")


class Rows(NamedTuple):
    """Where some domains are in the table. The slot of one that is not ``found`` means nothing."""

    domains: Tensor
    slots: Tensor
    found: Tensor


class DomainTable(Normalization):
    """Statistics with a row for each domain, in the order in which they were first seen.

    ``running_mean`` and ``running_var`` are those in use. Of ``trials_seen``, ``trials_adapted``
    came through ``adapt``, and the moments of those alone are in the buffers ``adapted_*``. It is
    -1 for a domain that was reset.
    """

    domains: Tensor
    trials_seen: Tensor
    adapted_mean: Tensor
    adapted_var: Tensor
    trials_adapted: Tensor
    checksum: Tensor

    @torch.inference_mode(False)  # or buffers made in inference mode could not be trained later
    def reserve(self, n_domains: int) -> Self:
        """Make room for so many domains.

        There is room for 128, and more is made as needed, but not inside ``deferred_checks`` or a
        compiled graph.
        """
        if n_domains > len(self.domains):
            old = dict(self.named_buffers(recurse=False))
            self._register_statistics(self.running_mean, n_domains)
            for name, values in old.items():
                getattr(self, name)[: len(values)] = values
        return self

    def _register_statistics(self, like: Tensor, rows: int = _ROWS) -> None:
        self.register_buffer("domains", like.new_zeros(rows, dtype=torch.int64))
        origin = self.manifold.origin_like(like)
        for mean, variance, count in (_TRAINING, _ADAPTED):
            self.register_buffer(mean, origin.repeat(rows, 1, 1))
            self.register_buffer(variance, like.real.new_ones(rows))
            self.register_buffer(count, torch.zeros_like(self.domains))
        self.register_buffer("checksum", _checksum(self.domains, like.real))

    def _check_table(self) -> None:
        """Averaging integers rounds them down, which would swap one domain for another."""
        checks.refuse(
            _checksum(self.domains, self.checksum) != self.checksum,
            "The numbers of the stored domains were averaged, so their statistics are mixed up. "
            "Average the weights with use_buffers=False.",
        )

    def _find(self, domains: Tensor) -> Rows:
        found, slots = ((domains[:, None] == self.domains) & (self.trials_seen > 0)).max(1)
        return Rows(domains, slots, found)

    def _stored(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """A copy of the mean, variance and count; for a domain not found, the origin, 1 and 0."""
        origin, found = self.manifold.origin_like(self.running_mean), rows.found
        mean = torch.where(found[:, None, None], self.running_mean[rows.slots], origin)
        variance = torch.where(found, self.running_var.real[rows.slots], 1)
        return mean, variance, self.trials_seen[rows.slots] * found

    def _store(self, rows: Rows, wanted: Tensor, **columns: Tensor) -> None:
        """Write the ``wanted`` rows of these buffers, giving each new domain the next spare one."""
        slots, new = rows.slots, wanted & ~rows.found
        if checks.maybe(new):
            slots = torch.where(new, (self.trials_seen > 0).sum() + new.cumsum(0) - 1, slots)
            if checks.can_wait(slots) and (last := int(slots.max())) >= len(self.domains):
                self.reserve(2 * last)
            checks.refuse(
                slots >= len(self.domains),
                "There are more domains than the batch norm has room for. Call its "
                "reserve(n_domains) first.",
            )
            columns |= {"domains": rows.domains, "checksum": _checksum(rows.domains, self.checksum)}
        size = self.domains.shape[0]
        slots = torch.where(wanted, slots, size).clamp(max=size)
        for name, values in columns.items():
            table = getattr(self, name)
            padded = torch.cat([table, table[:1]])  # with a row for what is not wanted
            checks.write(table, padded.index_copy_(0, slots, values.detach().to(table))[:size])

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        if all(isinstance(state.get(prefix + key), Tensor) for key in ("domains", *_TRAINING)):
            if (rows := state[prefix + "domains"].numel()) != len(self.domains):
                self._register_statistics(self.running_mean, rows)
            for adapted, training in zip(_ADAPTED, _TRAINING, strict=True):  # which 0.1 lacked
                state.setdefault(prefix + adapted, torch.zeros_like(state[prefix + training]))
        super()._load_from_state_dict(state, prefix, *args)


def _checksum(domains: Tensor, like: Tensor) -> Tensor:
    """Small whole floats: exact in any precision, and not linear, so that an average shows."""
    return ((domains % 251).square() % 251).to(like.dtype)
