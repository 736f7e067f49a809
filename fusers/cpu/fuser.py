"""The CPU's fusion handle."""

from dispatch.rules.typed import Body
from fusers.common.handle import Runnable
from fusers.common.planning.plan import Launch
from fusers.cpu import stages
from fusers.cpu.immediate import Immediate
from fusers.cpu.inner import find_loop
from fusers.cpu.lowering import Signature
from fusers.cpu.program import Program
from fusers.cpu.routine import first_tier


class CpuFuser(Immediate):
    def __init__(self) -> None:
        self.tiny = 512
        self.binds_sizes = self.joins_columns = True

    def supports(self, body: Body) -> bool:
        dtypes = body.dtypes
        return all(
            find_loop(name, (*[dtypes[operand] for operand in operands], dtype))
            for name, dtype, operands in body.instructions
        )

    def program_for(self, body: Body, uniform: tuple[bool, ...]) -> Program:
        return first_tier(Signature(body, uniform))

    def prepare(self, launch: Launch) -> Runnable:
        return stages.prepare(launch)

    def prepare_general(self, launch: Launch, primes: list[int]) -> Runnable:
        return stages.prepare_general(launch, primes)

    def describe(self, launch: Launch) -> list[str]:
        routines = [stage.routine for phase in stages.stages_of(launch)[0] for stage in phase[0]]
        lines = []
        for routine in dict.fromkeys(routines):
            if routine.program.is_generated:
                lines.append("  tier 2, this generated code:")
            elif routine.source():
                lines.append("  tier 1, prebuilt loops; if it proves hot, this generated code:")
            else:
                lines.append("  tier 1, prebuilt loops")
            lines += [f"    {line}" for line in routine.source().splitlines() if line]
        return lines
