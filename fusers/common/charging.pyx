"""For a profile: a loop's time goes to the lines that asked for its operators, by rough cost."""

from dispatch.layout cimport Layout
from dispatch.rules.pointwise cimport Form
from dispatch.storage cimport is_shared
from dispatch.tools.timing cimport enter
from fusers.common.deferring.pending cimport MAP, REDUCE, SCATTER, VIEW, Work

from fusers.common import summary
from fusers.common.planning.costs import instruction_cost

cdef enum:
    MOST_LABELS = 1024

# What `note_results` found for the launch that comes next. The evaluation lock guards it.
cdef tuple noted = None
cdef dict labels = {}


cdef double cost_of(Work work, Value value) except -1:
    cdef double size = value.layout.size
    if work.kind == MAP:
        return size * max(sum(map(instruction_cost, (<Form>work.detail).body.instructions)), 1)
    if work.kind == SCATTER:
        return work.detail.view.size
    if work.kind == REDUCE:
        return (<Value>work.inputs[0]).layout.size
    return 0 if work.kind == VIEW else size


cdef tuple survey(list values):
    """The weight of each line in the pending work behind `values`, and why no more is in it."""
    cdef Value value
    cdef Work work
    cdef dict askers = {}
    cdef set seen = set()
    cdef Py_ssize_t operators = 0
    cdef bint reads_shared = False
    while values:
        value = values.pop()
        work = <Work>value.work
        if work is None:
            reads_shared |= value.layout.size > 1 and is_shared(value)
        elif work not in seen:
            seen.add(work)
            operators += work.kind != VIEW
            askers[work.site] = askers.get(work.site, 0) + max(cost_of(work, value), 1)
            values += work.inputs
    return askers, "shared" if reads_shared else "alone" if operators == 1 else ""


cdef int note_results(list values) except -1:
    global noted
    noted = survey(values)
    return 0


cdef int enter_launch(object plan) except -1:
    """With no results noted, as in a replay, it is charged to the line that is running."""
    global noted
    (askers, note), noted = noted or (None, ""), None
    found = labels.get(id(plan))
    if found is None:
        if len(labels) >= MOST_LABELS:
            labels.clear()
        found = labels[id(plan)] = summary.label(plan), summary.bytes_moved(plan), plan
    return enter("fused", found[0], note, found[1], askers)


cdef int enter_unplanned(Value value) except -1:
    cdef Work work = <Work>value.work
    cdef Layout largest = (<Value>work.inputs[0]).layout if work.kind == REDUCE else value.layout
    cdef Py_ssize_t nbytes = value.layout.size * value.layout.itemsize
    for each in work.inputs:
        nbytes += (<Value>each).layout.size * (<Value>each).layout.itemsize
    names = [f"{work.detail.name}.reduce"] if work.kind == REDUCE else []
    if work.kind == MAP:
        names = [each.name for each in (<Form>work.detail).body.instructions]
    askers, note = survey([value])
    name = f"{', '.join(names) or 'copy'} over {largest.shape}"
    return enter("fused", name, "shared" if note == "shared" else "unplanned", nbytes, askers)
