"""Runs random time loops under ops and under NumPy, and compares what they saw.

    python -m tests.fusers.fuzz [--minutes 10 | --count N] [--first SEED] [--way WAY] [--jobs N]
    python -m tests.fusers.fuzz --script FILE

All about a program follows from its seed. One that fails is printed as a script, which can be
edited and run again with `--script`.
"""

import argparse
import contextlib
import faulthandler
import functools
import itertools
import multiprocessing
import pathlib
import pkgutil
import random
import sys
import time
import traceback
import warnings

import numpy
import pytest

import fusers
import ops
from fusers.common.deferring import thresholds
from fusers.common.deferring.specialisations import forget_plans
from fusers.cpu.routine import routine_for
from fusers.interface import get_fuser
from tests.support import aliasing
from tests.support.time_loops import TRANSFORMS, Program
from tests.support.transforming import gradient_by

# How often each is chosen. A compiled program takes as long as a thousand of the others.
WAYS = {"plain": 2500, "jit": 1000, "gradients": 1500, "transforms": 500, "compiled": 1}
# For each size at which keyfuse changes its ways, a value at which small arrays meet it.
LOWERED = {
    "fusers.common.planning.grouping": {"WORTH_SEAMS": 8, "_BEYOND_CACHE": 128, "_MOST_PARTS": 4},
    "fusers.common.key": {"WORTH_SEAMS": 8},
    "fusers.common.planning.loops": {"_MAX_STREAMS": 2},
    "fusers.common.planning.planner": {"_MINOR": 2, "_LONG": 64},
    "fusers.common.planning.rows": {"_LONGEST_ROW": 16, "_FEWEST_ROWS": 2, "_WORTH_ONE_PASS": 4},
    "fusers.common.deferring.thresholds:current": {
        "soft_limit": 6, "hard_limit": 16, "dead_bytes": 256, "cached_bytes": 64, "max_plans": 4,
        "restless_misses": 0, "free_operators": 3, "fixed_size": 1,
        "lone_elements": 8, "worth_a_lookup": 2, "worth_a_thread": 512, "piece": 64,
        "smallest_piece": 7, "slice": 256,
    },
    "fusers.compiled.replaying.steps": {
        "_BATCH_LAUNCHES": 2, "_BATCH_IDLE_BYTES": 64, "_BACKUP_BYTES": 0,
    },
    "fusers.cpu.stages": {
        "_SHORTEST_ROW": 3, "_SHORTEST_STENCIL_ROW": 2, "_WORTH_FETCHING": 16, "_BLOCK": (2, 4),
        "_WORTH_BLOCKS": 16, "_FAR_STRIDE": 17, "_FEW_COLUMNS": 0, "_WORTH_STREAMING": 32,
    },
    "ops._numpy.rearranging": {"_WORTH_BLOCKS": 4},
    "fusers.cpu.tile": {"BLOCK_ELEMENTS": 8},
}  # fmt: skip
_NUDGE = 1e-6


def script_for(seed, way=None):
    rng = random.Random(seed)
    chosen = rng.choices(list(WAYS), list(WAYS.values()))[0]
    way = way or chosen
    size = rng.choices(["small", "medium", "large"], [60, 38.5, 1.5])[0]
    settings = {"threads": rng.choice([1, 2, 3])}
    if size == "small" or rng.random() < 0.3:
        names = sorted({name for values in LOWERED.values() for name in values})
        settings["tiny"] = rng.choice([0, 1, 4, 4, 16, 512])
        settings["lowered"] = " ".join(name for name in names if rng.random() < 0.5)
    settings["at_once"] = rng.choice([0, 0, 8, 4096])
    program = Program(seed, size, rng.randint(1, 2 if way == "compiled" else 6))
    if way == "compiled":
        settings["compile"] = "wait"
        program.rounds = program.rounds[:2]
    write = {
        "jit": program.under_jit,
        "gradients": program.with_gradients,
        "transforms": functools.partial(program.with_gradients, TRANSFORMS),
    }.get(way, program.plain)
    return "\n".join([f"# seed {seed}, {way}", f"configure(**{settings})", *write(), ""])


def _configure(stack, threads=1, tiny=512, lowered="", compile="never", at_once=0):
    stack.callback(fusers.set_num_threads, fusers.get_num_threads())
    fusers.set_num_threads(threads)
    changes = [(get_fuser("cpu"), "tiny", tiny), (fusers.settings.current, "compile", compile)]
    changes.append((thresholds.current, "at_once", at_once))
    for place, values in LOWERED.items():
        home = pkgutil.resolve_name(place)
        changes += [(home, name, values[name]) for name in lowered.split() if name in values]
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    for change in changes:
        patch.setattr(*change)
    # With no plans from other programs, a failure comes back when its script runs alone.
    for forget in [forget_plans] + [routine_for.cache_clear] * (compile == "wait"):
        forget()
        stack.callback(forget)


def _descend(seen, jit, function, point, steps, way, seed):
    """Notes each point with its gradient. The gradients are read or left pending at random."""
    rng = random.Random(seed)
    leaves = [ops.array(each / 9, requires_grad=True) for each in point]
    for _ in range(steps):
        point = [leaf.to_numpy().copy("K") for leaf in leaves]
        if way == "grad":
            slopes = ops.grad(function, tuple(range(len(leaves))))(*point)
        elif way in TRANSFORMS:
            slopes = gradient_by(way, function, point)
        else:
            loss = (jit(function) if way == "jit" else function)(*leaves)
            if getattr(loss, "requires_grad", False):
                loss.backward()
            slopes = [ops.zeros(x.shape, x.dtype) if x.grad is None else x.grad for x in leaves]
        for each in random.Random(seed).sample(range(len(leaves)), len(leaves)):
            if rng.random() < 0.5:
                fusers.evaluate(slopes[each])
            with ops.no_grad():
                leaves[each] -= 0.05 * slopes[each] / (1 + abs(slopes[each]))
            leaves[each].grad = None
        seen.append((point, slopes))


def _seen_by_ops(code):
    seen, outside = [], []

    def shared(array):
        outside.append(array)
        return ops.asarray(array, copy=False)

    with contextlib.ExitStack() as stack:
        names = aliasing.namespace(ops) | {
            "configure": functools.partial(_configure, stack),
            "see": lambda x: seen.append(numpy.array(x)),
            "keep": seen.append,
            "evaluate": lambda *xs: fusers.evaluate([x for x in xs if isinstance(x, ops.Tensor)]),
            "jit": fusers.jit,
            "descend": functools.partial(_descend, seen, functools.cache(fusers.jit)),
            "shared": shared,
        }
        try:
            exec(code, names)
            return [
                (each[0], list(map(numpy.array, each[1])))
                if isinstance(each, tuple)
                else numpy.array(each)
                for each in seen
            ]
        finally:
            names.clear()


def _seen_by_numpy(code):
    """In place of each gradient, the function that it should be the gradient of."""
    seen = []
    names = aliasing.namespace(numpy) | {
        "configure": lambda **settings: None,
        "see": lambda x: seen.append(numpy.array(x)),
        "keep": seen.append,
        "evaluate": lambda *xs: None,
        "jit": lambda function: function,
        "descend": lambda function, point, steps, *_: seen.extend([function] * steps),
        "shared": lambda array: array,
    }
    with numpy.errstate(all="ignore"):
        exec(code, names)
    return seen


def _check_gradient(function, point, slopes, note):
    """Along a random direction, against a central difference under NumPy."""
    noise = numpy.random.default_rng(0)
    ahead, behind = [x.copy("K") for x in point], [x.copy("K") for x in point]
    got = size = 0
    for slope, after, before in zip(slopes, ahead, behind, strict=True):
        parts = noise.uniform(-1, 1, (1 + (after.dtype.kind == "c"), *slope.shape))
        direction = parts[0] + 1j * parts[1] if after.dtype.kind == "c" else parts[0]
        after += _NUDGE * direction
        before -= _NUDGE * direction
        got += numpy.vdot(slope, direction).real
        size += numpy.vdot(slope, slope).real
    wanted = (function(*ahead) - function(*behind)) / (2 * _NUDGE)
    if not abs(got - wanted) <= 1e-5 * (size**0.5 + abs(wanted) + 1):
        raise AssertionError(f"{note}: the slope is {got}, and finite differences give {wanted}")


def check(script):
    code = compile(script, "<script>", "exec")
    expected = _seen_by_numpy(code)
    for number, (got, wanted) in enumerate(zip(_seen_by_ops(code), expected, strict=True)):
        if callable(wanted):
            _check_gradient(wanted, *got, f"step {number}")
        elif got.dtype != wanted.dtype or not numpy.array_equal(got, wanted):
            numpy.testing.assert_array_equal(got, wanted, f"value {number}", strict=True)


def _work(seeds, way, deadline, running, done):
    faulthandler.enable()
    warnings.simplefilter("error")
    for seed in seeds:
        if time.monotonic() > deadline:
            return
        running.value = seed
        try:
            check(script_for(seed, way))
        except Exception:
            traceback.print_exc()
            sys.exit(1)
        with done.get_lock():
            done.value += 1


def explore(first, count, minutes, way, jobs):
    """Whether all agree. Other processes run them, so that a crash too names its program."""
    context, began = multiprocessing.get_context("spawn"), time.monotonic()
    done, workers = context.Value("q"), {}
    for job in range(jobs):
        seeds, running = range(first + job, first + count, jobs), context.Value("q")
        args = (seeds, way, began + 60 * minutes, running, done)
        workers[context.Process(target=_work, args=args, daemon=True)] = running
    for worker in workers:
        worker.start()
    for tick in itertools.count(1):
        time.sleep(0.25)
        failed = [running.value for worker, running in workers.items() if worker.exitcode]
        ended = failed or all(worker.exitcode == 0 for worker in workers)
        for seed in failed:
            print(script_for(seed, way))
            print(f"To run it again: --first {seed} --count 1" + f" --way {way}" * bool(way))
        if ended or not tick % 240:
            seconds = time.monotonic() - began
            print(f"{done.value:,} programs agree with NumPy, in {seconds:.0f} s", flush=True)
        if ended:
            return not failed


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fusers.fuzz", description=__doc__.split("\n")[0]
    )
    parser.add_argument("--minutes", type=float, help="how long to run; 10 if there is no count")
    parser.add_argument("--count", type=int, help="how many programs to run")
    parser.add_argument("--first", type=int, help="the first seed; by default, a random one")
    parser.add_argument("--way", choices=WAYS, help="run every program in this way")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--script", type=pathlib.Path, help="run one printed script")
    args = parser.parse_args()
    if args.script:
        check(args.script.read_text())
        return print("The script agrees with NumPy")
    if args.jobs < 1 or (args.count is not None and args.count < 1):
        parser.error("--jobs and --count must be at least 1")
    first = random.randrange(1 << 40) if args.first is None else args.first
    minutes = args.minutes or (float("inf") if args.count else 10)
    print(f"Starting from seed {first}", flush=True)
    sys.exit(not explore(first, args.count or 1 << 40, minutes, args.way, args.jobs))


if __name__ == "__main__":
    main()
