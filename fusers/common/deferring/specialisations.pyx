"""The specialisation cache, from an argument spec to its prepared plan, and the running of one."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.string cimport memcpy, memset

from dispatch.memory cimport Buffer
from dispatch.storage cimport allocate
from dispatch.tools.timing cimport enter, leave, timing
from fusers.common.charging cimport note_results
from fusers.common.handle cimport Fuser, Runnable, counts, fuser_for, watched
from fusers.common.deferring.pending cimport MAP, REDUCE, SCATTER, Work, backlog, call_site, fulfil
from fusers.common.deferring.sizes cimport MOST_SIZES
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
    # branches, or a structure that keeps needing new plans. It is planned once its runs have cost
    # about as much as planning does. Costs are in elements, for each operator.
    PLANNING_COST = 1 << 17
    CALL_COST = 1 << 11
    # Where a general plan serves, one for the very sizes saves far less, and so must wait longer.
    REPLANNING_COST = 1 << 23
    ACCOUNTS = 1024
    KEY_BYTES = 1 << 22

cdef struct Account:
    size_t digest
    double spent

cdef dict misses = {}
# For each structure, how many elements it went through when it was first met.
cdef dict first_sizes = {}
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


cdef Prepared prepare(bytes key, list nodes, list primes, Fuser fuser):
    if not timing:
        return planned(key, nodes, primes, fuser)
    enter("planning", "plan", "")
    try:
        return planned(key, nodes, primes, fuser)
    finally:
        leave()


cdef Prepared planned(bytes key, list nodes, list primes, Fuser fuser):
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
        step.runnable = fuser.prepare_general(launch, primes) if primes else fuser.prepare(launch)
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
    const Py_ssize_t* sizes,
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
    step.runnable.sizes = sizes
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
    cdef Py_ssize_t sizes[MOST_SIZES]
    memcpy(sizes, spec.sizes.true, spec.sizes.count * sizeof(Py_ssize_t))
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
            launch(<Step>step, values, buffers, addresses, place, whole, sizes)
    finally:
        if addresses != nearby:
            PyMem_Free(addresses)
    return 0


cdef bint has_paid(double cost) noexcept:
    """Note a run, and say whether the runs of this very spec have now cost so much."""
    cdef Account* account = &accounts[spec.digest % ACCOUNTS]
    if account.digest != spec.digest:
        account[0] = Account(spec.digest, 0)
    account.spent += spec.elements / max(spec.operators, 1) + CALL_COST
    if account.spent < cost:
        return False
    account.spent = 0
    return True


cdef bint has_other_sizes(Fuser fuser) except -1:
    """Whether this structure has been met at other sizes, and one plan might serve them all."""
    # A profile and a log speak of true sizes.
    if not fuser.binds_sizes or fuser.rehearses or timing or watched:
        return False
    if len(first_sizes) > 8 * thresholds.max_plans:
        first_sizes.clear()
    return first_sizes.setdefault(spec.structure, spec.elements) != spec.elements


cdef bint is_unpaid() except -1:
    """Note a miss, and say whether a plan for this work has yet to pay for itself."""
    if len(misses) > 8 * thresholds.max_plans:
        misses.clear()
    if spec.operators <= thresholds.free_operators:
        kind, allowed = spec.structure, thresholds.restless_misses
    else:
        kind, allowed = call_site(), 0 if backlog.overflows else LONG_MISSES
    count = misses[kind] = misses.get(kind, 0) + 1
    if count <= allowed or has_paid(PLANNING_COST):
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
    check_same_work(prepared.nodes, spec.describe(spec.hold(), place)[0])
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


cdef inline Prepared cached(Fuser fuser):
    cdef Prepared prepared = fuser.plans.get(spec.digest)
    return prepared if prepared is not None and spec.matches(prepared.key) else None


cdef int specialise(list targets, Value place, Value whole, bint may_step) except -1:
    cdef Prepared prepared, checked = None
    cdef Fuser fuser = fuser_for((<Value>targets[0]).device)
    cdef int last_fixed
    while is_any_pending(targets):
        spec.gather(targets, place)
        prepared, last_fixed = cached(fuser), -1
        if prepared is None and has_other_sizes(fuser):
            last_fixed = spec.last_with_fixed_sizes()
            if last_fixed < 0 and not has_paid(REPLANNING_COST) and spec.generalise(targets, place):
                prepared = cached(fuser)
        if prepared is not None:
            if prepared.nodes is None or prepared is checked:
                return run(prepared, place, whole)
            check_hit(prepared, targets, place)
            checked, may_step = prepared, False
        else:
            values = spec.hold()
            digest, key = spec.digest, spec.key()
            if not (may_step and is_unpaid()):
                nodes, primes = spec.describe(values, place)
                values, may_step = None, False
                remember(fuser.plans, digest, prepare(key, nodes, primes, fuser))
            elif not fuser.tiny:
                may_step = False
            elif last_fixed < 0:
                return run_unplanned(values, place, whole, fuser, plan_alone)
            else:
                # What is left can then have a general plan.
                del values[last_fixed + 1:]
                run_unplanned(values, place, whole, fuser, plan_alone)
            values = None
        # Other code has run meanwhile and may have dropped references, so look again.
        targets = [target for target in targets if (<Value>target).work is not None]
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
    spec.is_general = False
    if spec.read([scatter], place):
        return False
    spec.gather([scatter], place)
    return True


def descriptors_for(list targets, Value place):
    """What `compute` would plan."""
    spec.gather(targets, place)
    return spec.describe(spec.hold(), place)[0]


def forget_plans():
    handle.forget_plans()
    misses.clear()
    first_sizes.clear()
    memset(accounts, 0, sizeof(accounts))
