cpdef object token_of(object value, int depth=*)
