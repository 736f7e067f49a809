"""Long chains are read, written and freed without deep recursion."""

import subprocess
import sys

PROGRAM = """
import threading, numpy, dispatch, ops
N = 20_000

def gradients_of_gradients():
    last = None
    for _ in range(N):
        leaf = ops.ones(1, requires_grad=True)
        leaf.grad, last = last, leaf

def backward_graph():
    x = ops.ones(1, requires_grad=True)
    for _ in range(N):
        x = ops.tanh(x) * x

def strided_views():
    x = view = ops.ones(2, requires_grad=True)
    for _ in range(N):
        view = view[::-1]
    view.retain_grad()
    view[0].backward()
    assert x.grad.tolist() == view.grad.tolist() == [1, 0]

def linked_views():
    turned = dispatch.Library("demo").define(
        "turned(Tensor(a) x) -> Tensor(a)", kernel=lambda xp, x: -x, inverse=lambda view: -view
    )
    x = view = ops.ones(2)
    for _ in range(N // 2):
        view = turned(view)
    x += 1
    view[0] = 5
    assert x.tolist() == view.tolist() == [5, 2]

# On a small stack, a short chain shows what a long one would do on a large stack.
threading.stack_size(1 << 19)
for check in (gradients_of_gradients, backward_graph, strided_views, linked_views):
    thread = threading.Thread(target=lambda: (check(), print(check.__name__)))
    thread.start()
    thread.join()
"""


def test_long_chains_do_not_overflow_the_stack():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (run.returncode, len(run.stdout.split())) == (0, 4), run.stdout + run.stderr
