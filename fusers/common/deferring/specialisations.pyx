"""The specialisation cache, from an argument spec to its prepared plan, and the running of one."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject

from dispatch.memory cimport Buffer
from dispatch.storage cimport allocate
from dispatch.tools.timing cimport enter, leave, timing
from fusers.common.charging cimport note_results
from fusers.common.handle cimport Fuser, Runnable, counts, fuser_for, watched
from fusers.common.deferring.pending cimport MAP, REDUCE, SCATTER, Work, backlog, call_site, fulfil
from fusers.common.deferring.spec cimport Spec, blank_list, resolve_pick
from fusers.common.deferring.thresholds cimport thresholds
from fusers.common.deferring.unplanned cimport run_unplanned, take_untouched

from fusers import settings
from fusers.common import handle
from fusers.common.planning.descriptors import check_same_work
from fusers.common.planning.plan import describe
from fusers.common.planning.planner import make_plan

cdef enum:
    FEW_SLOTS = 64
    # The misses of long stretches of work at one line after which they may run with no plan.
    LONG_MISSES = 3
    # Work that may never come back runs one operator at a time: a long stretch, as from a loop with
    # branches, or a structure that keeps changing its sizes, as in a triangular loop. It is planned
    # once its runs have cost about as much as planning does. Costs are in elements, for each
    # operator.
    PLANNING_COST = 1 << 17
    CALL_COST = 1 << 11
    ACCOUNTS = 1024
    KEY_BYTES = 1 << 22

cdef struct Account:
    size_t digest
    double spent

cdef dict misses = {}
cdef Account accounts[ACCOUNTS]
cdef object current = settings.current
cdef Spec spec = Spec()


@cython.final
cdef class Step:
    cdef Runnable runnable
    cdef tuple slots, results, last_uses


@cython.final
cdef class Prepared:
    cdef bytes key
    cdef list steps
    # For each slot, whether any launch reads or fills it.
    cdef bytes touched
    # In the checked mode, what was planned.
    cdef list nodes


cdef Prepared prepare(bytes key, list nodes, Fuser fuser):
    if not timing:
        return planned(key, nodes, fuser)
    enter("planning", "plan", "")
    try:
        return planned(key, nodes, fuser)
    finally:
        leave()


cdef Prepared planned(bytes key, list nodes, Fuser fuser):
    cdef Prepared prepared = Prepared()
    cdef Step step
    launches = make_plan(nodes, fuser.joins_columns)
    counts.plans += 1
    if current.debug >= 2:
        settings.log(describe(launches))
    touched = bytearray(len(nodes))
    prepared.key = key
    prepared.nodes = nodes if current.check else None
    prepared.steps = []
    for launch in launches:
        step = Step()
        step.runnable = fuser.prepare(launch)
        step.runnable.plan = launch
        step.slots, step.results, step.last_uses = launch.slots, launch.results, launch.last_uses
        prepared.steps.append(step)
        for slot in launch.slots:
            touched[slot] = True
    prepared.touched = bytes(touched)
    return prepared


# Slots come from a plan whose spec has just matched, and checking them shows in small launches.
@cython.boundscheck(False)
@cython.wraparound(False)
cdef int launch(
    Step step, list values, list buffers, char** addresses, Value place, Value whole,
    Py_ssize_t rounded, Py_ssize_t extent,
) except -1:
    """Run one step. Its results appear together, after all that can fail."""
    cdef int position, slot, donor, count = len(step.slots)
    cdef char** given = addresses + len(values)
    cdef bint is_shared = False
    cdef Value value
    # Freeing finished work can run a finalizer, which must find every result in place.
    cdef list finished = []
    for slot, donor in step.results:
        if place is not None and slot == len(values) - 1:
            buffers[slot], addresses[slot] = whole.buffer, place.data
        elif donor >= 0:
            buffers[slot], addresses[slot] = buffers[donor], addresses[donor]
        else:
            value = allocate((<Value>values[slot]).device, (<Value>values[slot]).layout)
            buffers[slot], addresses[slot] = value.buffer, value.data
    for position in range(count):
        slot = step.slots[position]
        given[position] = addresses[slot]
        is_shared |= (<Buffer>buffers[slot]).shared
    step.runnable.reads_shared = is_shared
    if timing:
        note_results([values[result[0]] for result in step.results])
    step.runnable.rounded, step.runnable.extent = rounded, extent
    step.runnable.start(given, count)
    for slot, _ in step.results:
        value = <Value>values[slot]
        if value.work is not None:
            finished.append(value.work)
            is_scatter = (<Work>value.work).kind == SCATTER
            fulfil(value, <Buffer>buffers[slot], whole.data if is_scatter else addresses[slot])
    for slot in step.last_uses:
        values[slot] = buffers[slot] = None
    return 0


@cython.boundscheck(False)
@cython.wraparound(False)
cdef int run(Prepared prepared, Value place, Value whole) except -1:
    """The plan runs on a table of its own, of each slot's buffer and address. So it does not
    matter if a finalizer, a signal handler or a thread computes or moves these values meanwhile."""
    cdef int slot, count = spec.count
    cdef Py_ssize_t rounded = spec.rounded, extent = spec.extent
    cdef const char* touched = prepared.touched
    cdef PyObject* value
    # Only what the launches touch is held, so the rest is freed as soon as its readers are done.
    cdef list values = blank_list(count), buffers = blank_list(count)
    # After the table comes room for the addresses that one launch is given.
    cdef char* nearby[2 * FEW_SLOTS]
    cdef char** addresses = nearby
    if count > FEW_SLOTS:
        addresses = <char**>PyMem_Malloc(2 * count * sizeof(char*))
        if addresses == NULL:
            raise MemoryError()
    try:
        for slot in range(count):
            value = spec.values[slot]
            if touched[slot]:
                values[slot], buffers[slot] = <Value>value, (<Value>value).buffer
                addresses[slot] = (<Value>value).data
            elif (<Value>value).work is not None:
                (<Work>(<Value>value).work).skipped = True
        for step in prepared.steps:
            if step is not prepared.steps[0]:
                PyErr_CheckSignals()
            launch(<Step>step, values, buffers, addresses, place, whole, rounded, extent)
    finally:
        if addresses != nearby:
            PyMem_Free(addresses)
    return 0


cdef bint is_unpaid() except -1:
    """Note a miss, and say whether a plan for this work has yet to pay for itself."""
    cdef Account* account = &accounts[spec.digest % ACCOUNTS]
    if len(misses) > 8 * thresholds.max_plans:
        misses.clear()
    if spec.operators <= thresholds.free_operators:
        kind, allowed = spec.structure, thresholds.restless_misses
    else:
        kind, allowed = call_site(), 0 if backlog.overflows else LONG_MISSES
    count = misses[kind] = misses.get(kind, 0) + 1
    if count <= allowed:
        return False
    if account.digest != spec.digest:
        account[0] = Account(spec.digest, 0)
    account.spent += spec.elements / max(spec.operators, 1) + CALL_COST
    if account.spent >= PLANNING_COST:
        account.spent = 0
        return False
    return current.compile != "wait" and not watched


cdef bint is_lone_and_small(Value value) except -1:
    """Whether this is one operator that would be done before its plan had been found."""
    cdef Work work = <Work>value.work
    cdef Py_ssize_t most = thresholds.lone_elements
    if work.kind != MAP and work.kind != REDUCE or value.layout.size > most:
        return False
    for each in work.inputs:
        if (<Value>each).work is not None or (<Value>each).layout.size > most:
            return False
    return current.compile != "wait" and not watched


cdef int check_hit(Prepared prepared, list targets, Value place) except -1:
    """Assert that the spec is a pure function of the work, and says all that the plan rests on."""
    if not (spec.read(targets, place) and spec.matches(prepared.key)):
        raise AssertionError("the same work gave two specs")
    check_same_work(prepared.nodes, spec.describe(spec.hold(), place))
    return 0


cdef bint is_any_pending(list values) noexcept:
    for value in values:
        if (<Value>value).work is not None:
            return True
    return False


cdef int remember(dict plans, size_t digest, Prepared prepared) except -1:
    """A plan's memory goes with the length of its key."""
    cdef Py_ssize_t held = sum([len((<Prepared>each).key) for each in list(plans.values())])
    if len(plans) >= thresholds.max_plans or held >= KEY_BYTES:
        for old in list(plans)[:len(plans) // 4 + 1]:
            plans.pop(old, None)
    plans[digest] = prepared
    return 0


cdef int specialise(list targets, Value place, Value whole, bint may_step) except -1:
    cdef Prepared prepared, checked = None
    cdef Fuser fuser = fuser_for((<Value>targets[0]).device)
    while is_any_pending(targets):
        # A profile and a log speak of true sizes.
        spec.may_round = fuser.shortens and not (fuser.rehearses or timing or watched)
        spec.gather(targets, place)
        prepared = fuser.plans.get(spec.digest)
        if prepared is not None and spec.matches(prepared.key):
            if prepared.nodes is None or prepared is checked:
                return run(prepared, place, whole)
            check_hit(prepared, targets, place)
            checked = prepared
        else:
            values = spec.hold()
            digest, key = spec.digest, spec.key()
            if not (may_step and is_unpaid()):
                nodes = spec.describe(values, place)
                values = None
                remember(fuser.plans, digest, prepare(key, nodes, fuser))
            elif fuser.tiny:
                return run_unplanned(values, place, whole, fuser, plan_alone)
            values = None
        # Other code has run meanwhile and may have dropped references, so look again.
        targets = [target for target in targets if (<Value>target).work is not None]
        may_step = False
    return 0


cdef int plan_alone(Value value) except -1:
    return specialise([value], None, None, False)


cdef int compute(list targets, Value place, Value whole) except -1:
    """Compute pending values on one device, none of them a view, under the evaluation lock.

    A scatter must be the only target. It writes to `place`, a window on `whole`, its new home.
    """
    for target in targets:
        resolve_pick(<Value>target)
    target = None
    if len(targets) > 1:
        targets = [each for each in targets if (<Value>each).work is not None] or targets[:1]
    cdef Value first = <Value>targets[0]
    if len(targets) == 1 and first.work is None:
        return 0
    cdef Fuser fuser = fuser_for(first.device)
    if fuser.rehearses:
        return specialise(targets, place, whole, False)
    if len(targets) == 1 and is_lone_and_small(first):
        return run_unplanned([first], None, None, fuser, plan_alone)
    if len(targets) == 1 and take_untouched(first):
        return 0
    return specialise(targets, place, whole, True)


cdef bint resolve_views(Value scatter, Value place) except -1:
    """Make windows of the pending views of computed values that it reads. False if it has none."""
    if spec.read([scatter], place):
        return False
    spec.gather([scatter], place)
    return True


def descriptors_for(list targets, Value place):
    """What `compute` would plan."""
    spec.may_round = False
    spec.gather(targets, place)
    return spec.describe(spec.hold(), place)


def forget_plans():
    handle.forget_plans()
    misses.clear()
