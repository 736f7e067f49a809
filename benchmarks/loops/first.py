"""Prints the seconds of some programs' first calls in this process, with small arguments."""

import time

import numpy

import fusers
from benchmarks.loops.loading import programs

if __name__ == "__main__":
    for plain in programs("elements", numpy).values():
        args, start = plain.inputs(numpy.random.default_rng(0), 12), time.perf_counter()
        fusers.jit(plain, strict=True)(*args)
        print(time.perf_counter() - start)
