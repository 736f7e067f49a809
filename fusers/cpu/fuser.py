"""The CPU's fusion handle."""

from dispatch.typed import Body
from fusers.common.handle import Runnable
from fusers.common.plan import Launch
from fusers.cpu import stages
from fusers.cpu.immediate import Immediate
from fusers.cpu.inner import find_loop
from fusers.cpu.lowering import Signature
from fusers.cpu.program import Program
from fusers.cpu.routine import first_tier


class CpuFuser(Immediate):
    def __init__(self) -> None:
        self.tiny = 512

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

    def describe(self, launch: Launch) -> list[str]:
        routines = [stage.routine for phase in stages.stages_of(launch)[0] for stage in phase[0]]
        return [
            f"tier {1 + routine.program.is_generated}; as generated code:{routine.source()}"
            for routine in routines
            if routine.source()
        ]
