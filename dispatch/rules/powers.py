"""Which of Python's numbers, as an exponent, select a cheaper operator than `power`."""

_WHOLE: dict[float, str] = {2: "square", 3: "cube", 4: "fourth_power"}
_ANY: dict[float, str] = {**_WHOLE, 1: "positive"}
_REAL: dict[float, str] = {**_ANY, 0.5: "sqrt", -1: "reciprocal"}


def cheaper_powers(kind: str, is_scalar: bool, is_sign: bool) -> dict[float, str]:
    """The operators by exponent, for a base of a dtype's `kind`, under `**` or else `power`."""
    is_on_array = is_sign and not is_scalar
    if kind == "f":
        # Between scalars, NumPy's sign keeps the power's values at -0.0 and -inf.
        return _REAL | {0.5: "half_power"} if is_sign and is_scalar else _REAL
    if kind == "c":
        # At infinities, a root and a reciprocal are not the powers of a complex number.
        return _REAL if is_on_array else _ANY
    if kind == "b":
        return {2: "square"} if is_on_array else {}
    return _WHOLE
