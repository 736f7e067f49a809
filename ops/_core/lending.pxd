cpdef object call_on_loans(object function, tuple args, dict options)
