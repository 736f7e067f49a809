"""Compares a function whose loops are compiled with the plain function."""

import copy
import traceback

import numpy

import fusers
import ops
from fusers.loops.known import known
from fusers.loops.sites import Way


def runs(function, way=Way.STRICT):
    """How often compiled code has run for the loops of a plain function."""
    sites = known(function).sites.get(way, {}).values()
    return sum(nest.runs for site in sites for nest in site.nests)


def described(value):
    """Its type, dtype, shape and bits. Every NaN is the same."""
    if type(value) in (tuple, list):
        return [*map(described, value)]
    if value is None or type(value) in (int, bool, str):
        return type(value), value
    array = numpy.array(value)
    if array.dtype.kind == "f":
        array[numpy.isnan(array)] = numpy.nan
    return type(value), array.dtype, array.shape, array.tobytes()


def outcome(function, file, *args):
    """What it returns, or else its error's type and the lines in `file` that led there."""
    try:
        with numpy.errstate(all="ignore"):
            return described(function(*args))
    except (ArithmeticError, AssertionError, IndexError, NameError, TypeError, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        return [type(error), [each.lineno for each in frames if each.filename == file]]


def same_as_plain(function, *args):
    """Check results, errors and writes, with tensors for arrays. Gives the outcome."""
    found, before = [], runs(function)
    for each in (function, fusers.jit(function, strict=True)):
        given = [
            ops.array(x) if type(x) is numpy.ndarray else copy.copy(x) if type(x) is list else x
            for x in args
        ]
        result = outcome(each, function.__code__.co_filename, *given)
        found.append([result, [described(x) for x in given if isinstance(x, ops.Tensor | list)]])
    assert found[1] == found[0]
    assert runs(function) > before
    return found[0][0]
