"""Telling whether a model is the one that made the cached edits.

No key can name everything that a host may do to a model. So the first view is always edited again,
and all that the model takes and gives for it is compared with a record of the earlier run.
"""

from torch import Tensor

from ..guidance.sampling import Sampler
from ..host import Host
from ..runtime.cache import Tensors, copied
from ..runtime.digests import digest

# A GPU does not always repeat its results. Half precision errs by about a thousandth, and
# classifier-free guidance multiplies that by ten.
_TOLERANCE = 0.03


class Fingerprint:
    """Small differences are tolerated only if the sampler's key rules out a small change to it."""

    def __init__(self, sampler: Sampler, inputs: str, host: Host) -> None:
        self.store, self.record, self.earlier = host.store, {}, None
        name = None if host.device.type == "cpu" else sampler.model_key
        self.key = digest("fingerprint", name, inputs)
        if name is not None:
            self.earlier = host.store.find(self.key)
        self.is_tolerant = name is not None

    def checked(self, value: Tensor, origin: Tensor | float = 0.0) -> Tensor:  # [...]
        """The earlier run's value if this one is close to it, so that no difference can build up.

        The tolerance is a share of the distance from `origin`.
        """
        number = str(len(self.record))
        earlier = self.earlier.get(number) if self.earlier else None
        self.record[number] = value.detach().float().clone()
        if earlier is None or earlier.shape != value.shape:
            self.earlier = None
            return value
        earlier = earlier.to(value.device)
        if not (value.detach() - earlier).norm() <= _TOLERANCE * (earlier - origin).norm():
            self.earlier = None
            return value
        self.record[number] = earlier
        return value if value.requires_grad else earlier.to(value.dtype, copy=True)

    def finished(self) -> str:
        """A digest that stands for the model, the prompt and the sampler's settings."""
        record: Tensors = copied(self.record)
        if self.is_tolerant and self.earlier is None:
            self.store.put(self.key, record)
        return digest(self.key, *record.values())
