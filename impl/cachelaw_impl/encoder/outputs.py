"""The worker's side of an encoder cache: the tensors."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from cachelaw_impl.budget.limits import at_least


class EncoderOutputs(Mapping[Hashable, Any]):
    """Encoder outputs by key, on one torch device, with at most `capacity_embeds` rows in all.

    An output has one row for each embedding. Reading one copies nothing.
    """

    def __init__(self, capacity_embeds: int, device: Any = "cpu") -> None:
        try:
            import torch
        except ModuleNotFoundError as error:
            raise ImportError("EncoderOutputs needs torch: install cachelaw[torch]") from error
        self.capacity_embeds = at_least(0, "capacity_embeds", capacity_embeds)
        self.device = torch.empty(0, device=device).device  # Fails here if there is no such device.
        self._is_tensor = torch.is_tensor
        self._outputs: dict[Hashable, Any] = {}
        self._used = 0

    def step(self, freed: Iterable[Hashable], computed: Mapping[Hashable, Any]) -> None:
        """Drop what the cache's `end_step` returned, and store this step's outputs.

        They are copied, since a slice of the encoder's batch would keep all of the batch alive.
        Raises, with nothing changed, if one is not a tensor or they do not fit.
        """
        for key, output in computed.items():
            if not self._is_tensor(output) or not output.dim():
                raise TypeError(f"the output for {key!r} must be a tensor, a row to an embedding")
        dropped = [key for key in {*freed, *computed} if key in self._outputs]
        used = self._used + sum(map(len, computed.values()))
        used -= sum(len(self._outputs[key]) for key in dropped)
        if used > self.capacity_embeds:
            raise ValueError(f"{used} embeddings exceed capacity_embeds ({self.capacity_embeds})")
        for key in dropped:
            self._used -= len(self._outputs.pop(key))
        for key, output in computed.items():
            self._outputs[key] = output.detach().to(self.device, copy=True)
            self._used += len(output)

    def reset(self) -> None:
        """Drop everything, as must happen whenever the cache is reset."""
        self._outputs.clear()
        self._used = 0

    @property
    def used_embeds(self) -> int:
        return self._used

    def __getitem__(self, key: Hashable) -> Any:
        return self._outputs[key]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)
