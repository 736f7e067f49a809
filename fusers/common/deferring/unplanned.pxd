from dispatch.layout cimport Layout
from dispatch.rules.pointwise cimport Form
from dispatch.storage cimport Device, Value
from fusers.common.handle cimport Fuser

ctypedef int (*Planner)(Value value) except -1

cdef Value run_form(Fuser fuser, Form form, tuple args, tuple inputs, Device device, Layout layout)
cdef int run_unplanned(list values, Value place, Value whole, Fuser fuser, Planner plan) except -1
cdef bint may_overwrite(Form form) except -1
cdef bint take_untouched(Value value) except -1
