"""Ranges of simulated or stored slots that can be sent to a worker."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, Self

from cfdetect.scenario import Scenario
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource


@dataclasses.dataclass(frozen=True)
class SimulatedSlotSource:
    """Slots `indices` of the stream `name`, simulated on demand so that pickling is cheap."""

    scenario: Scenario
    seed: int
    name: str
    indices: range

    def __getitem__(self, rows: slice) -> Self:
        return dataclasses.replace(self, indices=self.indices[rows])

    def batches(self, size: int) -> Iterator[Slots]:
        """Simulates the slots in batches of at most `size`."""
        from cfdetect.simulation.simulator import Simulator

        simulator = Simulator(self.scenario, self.seed, self.name)
        return simulator.batches(len(self.indices), size, self.indices.start)


class SlotRange(NamedTuple):
    """`size` consecutive slots of a slot source, from `start` on."""

    source: SlotSource | SimulatedSlotSource
    start: int
    size: int

    def take(self, offset: int, count: int) -> SimulatedSlotSource | Slots:
        """Returns up to `count` slots, from `offset` within the range."""
        return self.source[self.start + offset : self.start + min(offset + count, self.size)]
