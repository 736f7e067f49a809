"""Which of a program's buffers may share memory, and which can be put back as they were."""

from __future__ import annotations

from fusers.loops.back import program as p
from fusers.loops.back.program import Operand, Program, Var


class Families:
    """`aliases` has each input with the first that is on the same memory. A family is named by one
    of its members."""

    def __init__(self, program: Program, aliases: list[tuple[Operand, Operand]]) -> None:
        self._homes, self._firsts = p.homes(program), dict(aliases)
        stored: set[Operand] = set()
        filled: set[Operand] = set()
        for each in p.walk(program.body):
            match each:
                case p.Store(buffer):
                    stored |= self._memory(buffer)
                case p.Sum(buffer) | p.Product(buffer):
                    filled |= self._memory(buffer)
                case p.Ask(_, _, args):
                    filled.update(*[self._memory(x) for x in args if x.type[0] == "*"])
        self._changed = stored | filled
        self._members: dict[Operand, list[Operand]] = {}
        for buffer in self._homes:
            joined = [x for home in self._memory(buffer) for x in self._members.get(home, [home])]
            joined = sorted({*joined}, key=lambda each: getattr(each, "serial", 0))
            self._members |= dict.fromkeys(joined, joined)
        # Only what a `Store` overwrites is ever kept.
        self._lost = {self._members[each][0] for each in filled}

    def _memory(self, buffer: Operand) -> set[Operand]:
        return {self._firsts.get(each, each) for each in self._homes.get(buffer, ())}

    def may_alias(self, first: Operand, second: Operand) -> bool:
        return not self._memory(first).isdisjoint(self._memory(second))

    def is_fixed(self, buffer: Operand) -> bool:
        return self._changed.isdisjoint(self._memory(buffer))

    def of(self, buffer: Operand) -> Operand | None:
        """Its family, if that can be restored."""
        family = next((self._members[each][0] for each in self._memory(buffer)), None)
        return None if family in self._lost else family

    def written_in(self, families: set[Operand]) -> set[Var]:
        """Their inputs and allocations whose memory changes."""
        own = {home for each in self._homes.values() for home in each}
        return {each for each in own if self.of(each) in families and not self.is_fixed(each)}
