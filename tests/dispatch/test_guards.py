import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import dispatch
import functionalize
import fusers
import ops
from dispatch import DispatchKey, DispatchKeySet, exclude, include, local_state

FUSION, AUTOGRAD = DispatchKey.Fusion, DispatchKey.Autograd
DEFAULTS = DispatchKeySet(DispatchKey.InplaceOrView, DispatchKey.Functionalize, FUSION)
GUARDS = {
    "exclude": (lambda: exclude(FUSION), FUSION),
    "no_grad": (ops.no_grad, AUTOGRAD),
    "fusers": (fusers.disabled, FUSION),
    "functionalize": (functionalize.disabled, DispatchKey.Functionalize),
}
each_guard = pytest.mark.parametrize(("guard", "key"), GUARDS.values(), ids=GUARDS)


def excluded():
    return set(local_state().excluded)


@pytest.fixture(autouse=True)
def leaves_the_defaults():
    yield
    assert local_state() == (DEFAULTS, DispatchKeySet())


def test_the_state_is_decoded(lib):
    key = lib.define_key("Extra")
    with include(key, FUSION), exclude(DispatchKeySet(AUTOGRAD)):
        assert local_state().included == DEFAULTS | key
        assert local_state().excluded == DispatchKeySet(AUTOGRAD)


def test_the_innermost_guard_wins():
    with functionalize.disabled():
        assert not functionalize.is_enabled()
        with include(DispatchKey.Functionalize):
            assert functionalize.is_enabled()
            with exclude(DispatchKey.Functionalize):
                assert not functionalize.is_enabled()
            assert functionalize.is_enabled()
        assert not functionalize.is_enabled()


def test_the_keys_of_a_call_are_the_arguments_and_included_less_excluded():
    x, leaf = ops.ones(2), ops.ones(2, requires_grad=True)
    with dispatch.record() as calls:
        x + x
        x + leaf
        with exclude(AUTOGRAD, FUSION):
            x + leaf
    plain = DEFAULTS | DispatchKey.CPU
    assert [call.keys for call in calls] == [plain, plain | AUTOGRAD, plain - FUSION]


def test_a_call_with_its_back_end_excluded_says_so():
    x = ops.ones(2)
    with exclude(DispatchKey.CPU), pytest.raises(RuntimeError, match="ops::add: no back end"):
        x + x


@each_guard
def test_an_exception_restores_the_state(guard, key):
    with pytest.raises(KeyboardInterrupt), guard():
        assert excluded() == {key}
        raise KeyboardInterrupt


@each_guard
def test_a_decorated_function_may_recurse(guard, key):
    @guard()
    def depth(count):
        """Counts down."""
        below = depth(count - 1) if count else 0
        return below + (excluded() == {key})

    assert depth(3) == 4
    assert (depth.__name__, depth.__doc__) == ("depth", "Counts down.")


def test_a_guard_refuses_to_decorate_a_class():
    with pytest.raises(TypeError, match="decorates a function"):
        exclude(FUSION)(dict)


@each_guard
def test_a_new_thread_starts_with_the_defaults(guard, key):
    with guard(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(local_state).result() == (DEFAULTS, DispatchKeySet())


def test_a_thread_in_a_copy_of_the_context_starts_with_the_defaults():
    def work():
        before = ops.is_grad_enabled(), functionalize.is_enabled()
        with functionalize.disabled():
            inside = ops.is_grad_enabled(), functionalize.is_enabled()
        return before, inside, ops.is_grad_enabled()

    async def main():
        with ops.no_grad():
            return await asyncio.to_thread(work), ops.is_grad_enabled()

    assert asyncio.run(main()) == (((True, True), (True, False), True), False)


def test_threads_may_share_one_guard():
    guard, barrier = exclude(FUSION), threading.Barrier(2, timeout=30)

    def stay(rounds):
        with guard:
            for _ in range(rounds):
                barrier.wait()
            inside = excluded()
        for _ in range(3 - rounds):
            barrier.wait()
        return inside, excluded()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(stay, [1, 3])) == [({FUSION}, set())] * 2


@each_guard
def test_a_task_starts_with_its_creators_state_and_keeps_its_own(guard, key):
    async def look():
        await asyncio.sleep(0)
        return excluded()

    async def hold():
        with exclude(DispatchKey.InplaceOrView):
            return await look()

    async def main():
        with guard():
            inheriting = asyncio.create_task(look())
        return await asyncio.gather(hold(), look(), inheriting)

    assert asyncio.run(main()) == [{DispatchKey.InplaceOrView}, set(), {key}]


@each_guard
def test_a_decorated_generator_is_guarded_each_time_it_resumes(guard, key):
    cleaned = []

    @guard()
    def steps():
        try:
            sent = yield excluded()
            yield sent, excluded()
        except ValueError:
            yield excluded()
        finally:
            cleaned.append(excluded())

    assert inspect.isgeneratorfunction(steps)
    running = steps()
    assert (next(running), excluded()) == ({key}, set())
    assert (running.send(1), excluded()) == ((1, {key}), set())
    assert (running.throw(ValueError()), excluded()) == ({key}, set())
    running.close()
    assert cleaned == [{key}]


def test_a_decorated_generator_keeps_its_open_blocks_and_its_return_value():
    @exclude(FUSION)
    def steps():
        with ops.no_grad():
            yield
            yield excluded()
        return excluded()

    running = steps()
    next(running)
    assert excluded() == set()
    with functionalize.disabled():
        assert next(running) == {FUSION, AUTOGRAD, DispatchKey.Functionalize}
    with pytest.raises(StopIteration) as stop:
        next(running)
    assert stop.value.value == {FUSION}


def test_blocks_may_close_out_of_order():
    def steps():
        with exclude(FUSION):
            yield

    running = steps()
    next(running)
    with ops.no_grad():
        running.close()
        assert excluded() == {AUTOGRAD}


@each_guard
def test_a_decorated_coroutine_is_guarded_until_it_is_cancelled(guard, key):
    seen = []

    @guard()
    async def work():
        await asyncio.sleep(0)
        seen.append(excluded())
        try:
            await asyncio.Event().wait()
        finally:
            seen.append(excluded())

    async def main():
        task = asyncio.create_task(work())
        while not seen:
            await asyncio.sleep(0)
            assert excluded() == set()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert inspect.iscoroutinefunction(work)
    assert asyncio.run(main())
    assert seen == [{key}, {key}]


@each_guard
def test_a_decorated_async_generator_does_not_guard_its_consumer(guard, key):
    @guard()
    async def steps():
        for _ in range(2):
            await asyncio.sleep(0)
            yield excluded()

    async def main():
        unfinished = steps()
        await anext(unfinished)
        await unfinished.aclose()
        return [(inside, excluded()) async for inside in steps()]

    assert asyncio.run(main()) == [({key}, set())] * 2
