"""Runs a nest that needs no gradient, in place, and says how the twin goes on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from fusers.loops.front.exits import Jump, Mode, Place
from fusers.loops.nests import Nest
from fusers.loops.results import Results
from fusers.loops.terms import HOW, RESULT
from fusers.loops.turns import AT, BREAK, CALL, ERROR, RAISE, RETURN, State, Turn

Resume = Callable[[Any, State], Callable[[], Any]]
_ENDINGS: dict[int, int] = {Jump.CONTINUE: 0, Jump.BREAK: BREAK, Jump.RETURN: RETURN}


class Outcome(NamedTuple):
    """The twin goes on `at` a place with this `state`, and `trips` are done or under way. Of the
    time that it all took, `seconds` were in compiled code."""

    at: int
    state: State
    trips: int
    seconds: float


def ending(results: Results) -> Outcome:
    """For a loop that has ended."""
    state, trips = results.variables(results.handover.names), results.whole(results.handover.trips)
    return Outcome(_ENDINGS[state.pop(HOW)], state, trips, results.run.seconds)


def _state(results: Results, place: Place) -> State:
    state = results.variables(place.names)
    state |= {first: results.made(each) for first, each in place.walks.items()}
    if place.mode is Mode.RESULT:
        state[CALL] = partial(next, iter([state.pop(RESULT)]))
    return state


def _stopping(results: Results, resume: Resume) -> Outcome:
    """For a loop that Python must take over, perhaps inside some functions that it has called."""
    handover = results.handover
    outermost, *inner = handover.places
    state = caller = _state(results, outermost) | results.variables(handover.names)
    trips, seconds = results.whole(handover.trips), results.run.seconds
    for place in inner:
        own = _state(results, place) | {AT: place.at}
        caller[CALL], caller = resume(results.values[place.step], own), own
    if outermost.mode is Mode.HEAD and not outermost.walks:
        return Outcome(0, state, trips, seconds)
    return Outcome(outermost.at, state, trips + 1, seconds)


def _run(nest: Nest, values: list[Any], names: Turn | None) -> Results:
    arrays = nest.packing.in_place(values)
    run = nest.new_run(values, arrays, False)
    if names is not None:
        run.is_stale = partial(nest.has_changed, values, names, arrays)
    handover, slots = nest.call(run, nest.packing.packed(values, arrays))
    assert handover
    return Results(handover, slots, run, values, [*nest.arrays])


def launch(nest: Nest, values: list[Any], turn: Turn, resume: Resume) -> Outcome:
    results = _run(nest, values, turn)
    outcome = _stopping(results, resume) if results.handover.places else ending(results)
    # Where memory has run out, Python may yet do with less.
    if (error := results.run.error) is None or error is MemoryError:
        return outcome
    # Its traceback may hold arrays that hold the run.
    results.run.error = None
    return outcome._replace(at=RAISE, state=outcome.state | {ERROR: error})


def launch_whole(nest: Nest, values: list[Any]) -> Outcome | None:
    """For a run on copies, which is no use unless it ends."""
    results = _run(nest, values, None)
    if results.run.error not in (None, MemoryError):
        raise results.run.error
    return None if results.handover.places else ending(results)
