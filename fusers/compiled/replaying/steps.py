"""From the notes of a rehearsal to the steps of a program: slots, batches of launches, backups."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from dispatch import DispatchKey, Layout, Region
from dispatch.storage import Device, Value
from dispatch.tools.graph import Node
from fusers.common.handle import Runnable
from fusers.common.planning.descriptors import Descriptor, Kind, Use
from fusers.common.planning.plan import Launch, Loop, Phase, describe
from fusers.common.planning.planner import make_plan
from fusers.compiled.replaying import program
from fusers.compiled.replaying.stage import locate
from fusers.interface import get_fuser

# A batch is one call into the device, so it gives up the GIL at most once. Buffers that it is done
# with are reused within it, but freed only after it.
_BATCH_LAUNCHES = 64
_BATCH_IDLE_BYTES = 1 << 22
# Backing up one more part of an input costs as much as this many more bytes.
_BACKUP_BYTES = 1 << 13


class Spot(NamedTuple):
    """A value with a logical `layout`, that is `stored` at an offset in a rehearsal's buffer."""

    buffer: int
    offset: int
    stored: Layout
    layout: Layout


class Call(NamedTuple):
    """A node that runs on its own kernel, with a Spot for each tensor."""

    node: Node
    args: tuple[Any, ...]
    results: list[Spot]
    in_place: bool
    can_fail: bool
    is_journaled: bool


@dataclass(eq=False)
class _Storage:
    """A buffer, in one slot of a running program."""

    slot: int
    device: Device
    nbytes: int
    is_reusable: bool = True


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


@functools.lru_cache(maxsize=256)
def _copying(target: Layout, source: Layout) -> Launch:
    nodes = [Descriptor(Kind.INPUT, source), Descriptor(Kind.SCATTER, target, Use.TARGET, (0,))]
    (launch,) = make_plan(nodes)
    return launch


class Script:
    """The notes of a rehearsal: see stage.pyx for `events` and `sizes`. The inputs have the first
    buffers, and the first slots of the program."""

    def __init__(
        self,
        events: list[Any],
        sizes: list[tuple[Device, int]],
        layouts: list[Layout],
        modes: bytes,
    ) -> None:
        self._events, self._sizes, self._layouts, self._modes = events, sizes, layouts, modes
        # What the program keeps: by buffer, and for the numbers in its loops by their addresses.
        self.constants: dict[int, Value] = {}
        self.numbers: dict[int, Value] = {}
        # The buffers that others may go on holding, and those that are an input's memory again.
        self.seen: set[int] = set()
        self.returns: dict[int, int] = {}
        # As `Program` has it.
        self.is_in_order = False
        self._failures_ahead = 0
        self._written_back: list[tuple[Spot, Spot]] = []
        self._steps: list[program.Step] = []
        # What to print for each step that does work: a line, or a batch.
        self._notes: list[str | list[Launch]] = []
        self._slot_count = len(layouts)
        self._kept: dict[Any, tuple[int, Value]] = {}
        self._storages: dict[int, _Storage] = {}
        self._free_slots: list[int] = []
        self._idle: list[_Storage] = []
        self._batch: list[Launch] = []
        self._device: Device | None = None
        self._addresses: list[tuple[int, int]] = []
        self._prepared: dict[tuple[Any, ...], Runnable] = {}
        # The parts of inputs that the present batch overwrites, and those that earlier steps do.
        self._overwriting: list[tuple[int, int, Layout]] = []
        self._overwritten: dict[tuple[int, int, Layout], None] = {}

    # Slots.

    def _new_slot(self) -> int:
        self._slot_count += 1
        return self._slot_count - 1

    def _keep(self, key: Any, value: Value) -> int:
        if key not in self._kept:
            self._kept[key] = self._new_slot(), value
        return self._kept[key][0]

    def _is_new(self, buffer: int) -> bool:
        return not (
            self.returns.get(buffer, buffer) < len(self._layouts)
            or buffer in self.constants
            or buffer in self._storages
        )

    def _take_slot(self, buffer: int) -> _Storage:
        slot = self._free_slots.pop() if self._free_slots else self._new_slot()
        self._storages[buffer] = _Storage(slot, *self._sizes[buffer])
        return self._storages[buffer]

    def _slot(self, buffer: int) -> int:
        """A buffer is allocated when it is first used."""
        if buffer in self.constants:
            return self._keep(buffer, self.constants[buffer])
        if self._is_new(buffer):
            for storage in reversed(self._idle):
                if storage.is_reusable and (storage.device, storage.nbytes) == self._sizes[buffer]:
                    self._idle.remove(storage)
                    self._storages[buffer] = storage
                    return storage.slot
            storage = self._take_slot(buffer)
            self._steps.append(program.Allocate(storage.slot, storage.device, storage.nbytes))
        found = self._storages.get(buffer)
        return self.returns.get(buffer, buffer) if found is None else found.slot

    def _free(self, buffer: int) -> None:
        if storage := self._storages.pop(buffer, None):
            storage.is_reusable = buffer not in self.seen
            self._idle.append(storage)

    def _operand(self, arg: Any) -> Any:
        if type(arg) is not Spot:
            return tuple(map(self._operand, arg)) if type(arg) is tuple else arg
        device = self._sizes[arg.buffer][0]
        return program.Operand(self._slot(arg.buffer), arg.offset, arg.stored, arg.layout, device)

    # Launches.

    def _has_room(self, device: Device, buffers: set[int]) -> bool:
        """Whether a launch that uses these buffers can join the batch."""
        idle = [storage.nbytes for storage in self._idle]
        for nbytes in [self._sizes[buffer][1] for buffer in buffers if self._is_new(buffer)]:
            if nbytes in idle:
                idle.remove(nbytes)
        return (
            device is self._device
            and device.name == "cpu"
            and len(self._batch) < _BATCH_LAUNCHES
            and sum(idle) <= _BATCH_IDLE_BYTES
        )

    def _launch(
        self, device: Device, launch: Launch, places: list[tuple[int, int] | Value]
    ) -> None:
        """Each place is a buffer and an offset in it, or a number."""
        if not self._has_room(device, {each[0] for each in places if isinstance(each, tuple)}):
            self._end_batch()
        self._retire_writes(not self._batch)
        addresses = [
            (self._slot(each[0]), each[1])
            if isinstance(each, tuple)
            else (self._keep(("number", each.address), each), 0)
            for each in places
        ]
        for loop in launch.loops:
            for output, value in zip(loop.outputs, loop.body.outputs, strict=False):
                if output.slot in launch.slots:
                    slot, offset = addresses[launch.slots.index(output.slot)]
                    if slot < len(self._layouts):
                        part = Layout(loop.shape, loop.body.dtypes[value], output.strides)
                        self._overwriting.append((slot, offset + output.offset, part))
        self._device = device
        self._batch.append(launch)
        self._addresses += addresses

    def _copy(self, target: Spot, source: Spot) -> None:
        device = self._sizes[target.buffer][0]
        if not target.stored.size:
            self._slot(target.buffer)
        elif target.buffer == source.buffer:
            layout = source.stored.compact()
            between = Spot(len(self._sizes), 0, layout, layout)
            self._sizes.append((device, layout.nbytes))
            self._copy(between, source)
            self._copy(target, between)
            self._free(between.buffer)
        else:
            self._launch(device, _copying(target.stored, source.stored), [source[:2], target[:2]])

    def _end_batch(self) -> None:
        if batch := self._batch:
            assert self._device
            # The notes keep each launch alive, so its identity can be a key.
            if (key := (self._device, *map(id, batch))) not in self._prepared:
                whole = batch[0] if len(batch) == 1 else _joined(batch)
                self._prepared[key] = get_fuser(self._device.name).prepare(whole)
                self._prepared[key].plan = whole
            self._steps.append(program.Run(self._prepared[key], self._addresses, len(batch)))
            self._notes.append(batch)
            self._batch, self._addresses = [], []
        if slots := [storage.slot for storage in self._idle]:
            self._steps.append(program.Free(slots))
            self._free_slots += slots
            self._idle = []

    # Calls.

    def _call(self, call: Call) -> None:
        node = call.node
        args = self._operand(call.args)
        self._end_batch()
        self._retire_writes(True)
        self._failures_ahead -= call.can_fail
        if not call.in_place:
            for result in call.results:
                self._take_slot(result.buffer)
        elif (slot := self._slot(call.args[0].buffer)) < len(self._layouts) and self._may_undo():
            region, device = call.args[1], node.results[0].device
            index = args[2] if node.op.schema.arguments[2].type == "Index" else ()
            part = program.Operand(slot, region.offset, region.view, region.view, device)
            self._steps.append(program.BackUp(part, index))
        devices = [var.device.key for var in (*node.operands, *node.results)]
        keys = (devices or [DispatchKey.CPU.bit])[0] | DispatchKey.Fusion.bit * node.fused
        results = list(map(self._operand, call.results))
        self._steps.append(program.Call(call, keys, args, results))
        self._notes.append(f"call {node.op.name}" + ", in place" * call.in_place)

    # Writes to inputs.

    def _may_undo(self) -> bool:
        return not self.is_in_order or self._failures_ahead > 0

    def _retire_writes(self, is_new_step: bool) -> None:
        """A later step could fail, so what the last batch overwrote needs a backup."""
        if is_new_step:
            self._overwritten |= dict.fromkeys(self._overwriting if self._may_undo() else ())
            self._overwriting = []

    def _backups(self) -> list[program.Step]:
        steps: list[program.Step] = []
        for slot, whole in enumerate(self._layouts):
            parts = [(offset, part) for each, offset, part in self._overwritten if each == slot]
            if sum(part.nbytes + _BACKUP_BYTES for _, part in parts) > whole.nbytes + _BACKUP_BYTES:
                parts = [(0, whole)]
            device = self._sizes[slot][0]
            steps += [
                program.BackUp(program.Operand(slot, offset, part, part, device), ())
                for offset, part in parts
            ]
        return steps

    def write_back(self, number: int, final: Spot, regions: list[Region]) -> None:
        """At the end, copy these regions of an input's last value to its memory."""
        for region in regions:
            view = region.view
            source = Spot(final.buffer, final.offset + region.offset, view, view)
            self._written_back.append((Spot(number, region.offset, view, view), source))

    def program(self, outputs: list[Spot]) -> program.Program:
        self._failures_ahead = sum(x[0] == "call" and x[1].can_fail for x in self._events)
        for kind, *rest in list(self._events):
            if kind == "launch":
                device, launch, addresses = rest
                self._launch(device, launch, [locate(x) or self.numbers[x] for x in addresses])
            elif kind == "copy":
                target, source = (Spot._make((*locate(at), x, x)) for at, x in rest[1:])
                if target.buffer not in self.returns or target.buffer == source.buffer:
                    self._copy(target, source)
            elif kind == "call":
                self._call(*rest)
            else:
                self._free(*rest)
        for target, source in self._written_back:
            self._copy(target, source)
        operands = list(map(self._operand, outputs))
        self._idle = []
        self._end_batch()
        steps = self._backups() + self._steps
        last = steps.pop() if self._overwriting else None
        return program.Program(
            self._layouts,
            self._modes,
            self._slot_count,
            list(self._kept.values()),
            steps,
            last,
            operands,
            self._notes,
            self.is_in_order,
        )


def describe_steps(notes: list[str | list[Launch]]) -> str:
    return "\n".join(note if isinstance(note, str) else describe(note) for note in notes)
