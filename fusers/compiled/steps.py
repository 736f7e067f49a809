"""The steps of a program as it is put together: its buffers, and its launches run in batches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dispatch import Layout
from dispatch.storage import Device
from dispatch.tools.graph import Var
from fusers.common.handle import Runnable
from fusers.common.planning.plan import Launch, Loop, Phase, describe
from fusers.compiled import program
from fusers.interface import get_fuser

# A batch is one call into the device, so it gives up the GIL at most once. Buffers that it is done
# with are reused within it, but freed only after it.
_BATCH_LAUNCHES = 64
_BATCH_IDLE_BYTES = 1 << 22


@dataclass(eq=False)
class Storage:
    """A buffer, in one slot of a running program. The program frees it if it is `owned`."""

    slot: int
    device: Device
    nbytes: int
    owned: bool
    members: dict[Var, None] = field(default_factory=dict)
    is_seen: bool = False

    @property
    def is_private(self) -> bool:
        return self.owned and not self.is_seen


class Spot(NamedTuple):
    """Where a value's elements lie."""

    storage: Storage
    offset: int
    layout: Layout


def _renumbered(phase: Phase, shift: int) -> Phase:
    def moved(items: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple([item._replace(slot=item.slot + shift) for item in items])

    def loop_at(loop: Loop) -> Loop:
        return loop._replace(
            inputs=moved(loop.inputs),
            outputs=moved(loop.outputs),
            reductions=moved(loop.reductions),
        )

    private = tuple((slot + shift, nbytes) for slot, nbytes in phase.private)
    return phase._replace(loops=tuple(map(loop_at, phase.loops)), private=private)


def _joined(launches: list[Launch]) -> Launch:
    phases: list[Phase] = []
    slots: list[int] = []
    shift = 0
    for launch in launches:
        phases += [_renumbered(phase, shift) for phase in launch.phases]
        slots += [slot + shift for slot in launch.slots]
        private = [slot for phase in launch.phases for slot, _ in phase.private]
        shift += max([*launch.slots, *private]) + 1
    return Launch(tuple(phases), tuple(slots), (), ())


class Steps:
    def __init__(self) -> None:
        self.steps: list[program.Step] = []
        self.slot_count = 0
        # What to print for each step that does work: a line, or a batch.
        self.notes: list[str | list[Launch]] = []
        self._free_slots: list[int] = []
        self._batch: list[Launch] = []
        self._device: Device | None = None
        self._addresses: list[tuple[int, int]] = []
        self._idle: list[Storage] = []
        self._prepared: dict[tuple[Any, ...], Runnable] = {}

    def storage(self, device: Device, nbytes: int, owned: bool) -> Storage:
        """A slot for a buffer that is given to the program, or that a call makes."""
        if owned and self._free_slots:
            return Storage(self._free_slots.pop(), device, nbytes, owned)
        self.slot_count += 1
        return Storage(self.slot_count - 1, device, nbytes, owned)

    def allocate(self, device: Device, nbytes: int) -> Storage:
        for storage in reversed(self._idle):
            if storage.is_private and storage.device is device and storage.nbytes == nbytes:
                self._idle.remove(storage)
                return storage
        storage = self.storage(device, nbytes, True)
        self.steps.append(program.Allocate(storage.slot, device, nbytes))
        return storage

    def free(self, storage: Storage) -> None:
        self._idle.append(storage)

    def begin_launch(self, device: Device, nbytes: list[int]) -> None:
        """Call this before allocating a launch's results, with their sizes."""
        idle = [storage.nbytes for storage in self._idle]
        for size in nbytes:
            if size in idle:
                idle.remove(size)
        if (
            device is not self._device
            or device.name != "cpu"
            or len(self._batch) == _BATCH_LAUNCHES
            or sum(idle) > _BATCH_IDLE_BYTES
        ):
            self.end_batch()
        self._device = device

    def launch(self, launch: Launch, spots: list[Spot]) -> None:
        """The launch must stay alive while the program is made, since its identity is a key."""
        self._batch.append(launch)
        self._addresses += [(spot.storage.slot, spot.offset) for spot in spots]

    def end_batch(self) -> None:
        if batch := self._batch:
            assert self._device
            if (key := (self._device, *map(id, batch))) not in self._prepared:
                whole = batch[0] if len(batch) == 1 else _joined(batch)
                self._prepared[key] = get_fuser(self._device.name).prepare(whole)
                self._prepared[key].plan = whole
            self.steps.append(program.Run(self._prepared[key], self._addresses, len(batch)))
            self.notes.append(batch)
            self._batch, self._addresses = [], []
        if slots := [storage.slot for storage in self._idle]:
            self.steps.append(program.Free(slots))
            self._free_slots += slots
            self._idle = []


def describe_steps(notes: list[str | list[Launch]]) -> str:
    return "\n".join(note if isinstance(note, str) else describe(note) for note in notes)
