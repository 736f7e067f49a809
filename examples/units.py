"""A key that gives tensors physical units. Tensors carry it, so other work never meets it."""

from fractions import Fraction

import numpy

import dispatch
import ops
from dispatch import DispatchKey

library = dispatch.Library("units")
# Down here a view is a copy and a write is a scatter, and what backward saves has its unit.
UNITS = library.define_key("Units", below=DispatchKey.Autograd)

# A unit is the exponents of these.
BASES = ("kg", "m", "s")
NONE = numpy.array([Fraction(0)] * len(BASES))

PRODUCTS = {"multiply", "matmul", "chain"}
POWERS = {"sqrt": Fraction(1, 2), "square": 2, "reciprocal": -1}
# The operands of these have one unit, which the result has too unless it is boolean.
ALIKE = {
    "absolute", "add", "as_strided_copy", "as_strided_scatter", "concatenate", "convert", "cumsum",
    "equal", "greater", "greater_equal", "hypot", "index", "less", "less_equal", "max", "maximum",
    "min", "minimum", "negative", "not_equal", "subtract", "sum", "where",
}  # fmt: skip


class UnitError(TypeError):
    pass


def quantity(data, **exponents):
    unit = numpy.array([Fraction(exponents.get(base, 0)) for base in BASES])
    return dispatch.carrying(ops.array(data, float), UNITS, unit)


def unit_of(x):
    return dispatch.payload(x, UNITS, NONE)


def named(unit):
    parts = [base if n == 1 else f"{base}^{n}" for base, n in zip(BASES, unit, strict=True) if n]
    return " ".join(parts) or "no unit"


def unit_of_result(name, args):
    if name in PRODUCTS:
        return unit_of(args[0]) + unit_of(args[1])
    if name == "divide":
        return unit_of(args[0]) - unit_of(args[1])
    if name in POWERS:
        return unit_of(args[0]) * POWERS[name]
    if name == "power" and not unit_of(args[1]).any():
        return unit_of(args[0]) * Fraction(float(args[1]))
    # An operand that never had a unit, such as a new `zeros`, takes that of the others.
    units = [dispatch.payload(each, UNITS) for each in ops.tree.leaves(args)]
    units = [unit for unit in units if unit is not None]
    if len(names := sorted({named(unit) for unit in units})) > 1:
        raise UnitError(f"cannot {name} {' and '.join(names)}")
    if name not in ALIKE and numpy.any(units):
        raise UnitError(f"{name} takes no unit, got {names[0]}")
    return units[0] if units else None


@library.fallback(UNITS)
def with_units(op, keys, *args, **kwargs):
    unit = unit_of_result(op.schema.name, args)

    def tagged(result):
        has_unit = unit is not None and result.dtype.kind in "fc"
        return dispatch.carrying(result, UNITS, unit) if has_unit else result

    return ops.tree.map(tagged, op.redispatch(keys, *args, **kwargs))


def throw(speed, steps=50):
    """Ordinary code, with views and writes, that knows nothing of units."""
    gravity, step = quantity([0, -9.81], m=1, s=-2), quantity(0.02, s=1)
    path, velocity = ops.zeros((steps, 2)), speed * ops.array([0.6, 0.8])
    for k in range(1, steps):
        velocity += gravity * step
        path[k] = path[k - 1] + velocity * step
    return ops.sqrt((path[-1] ** 2).sum())


def main():
    speed = quantity(12, m=1, s=-1)
    distance = throw(speed)
    print(f"distance: {distance:.2f} {named(unit_of(distance))}")
    distances = ops.vmap(throw)(quantity([6, 12], m=1, s=-1))
    print(f"for two speeds: {ops.round(distances.to_numpy(), 2)} {named(unit_of(distances))}")
    slope = ops.grad(throw)(speed)
    print(f"its derivative by the speed: {slope:.3f} {named(unit_of(slope))}")
    for mistake in (lambda: distance + speed, lambda: ops.exp(distance)):
        try:
            mistake()
        except UnitError as error:
            print("caught:", error)


if __name__ == "__main__":
    main()
