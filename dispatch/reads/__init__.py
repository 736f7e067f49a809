"""All the Python state that one call of a function could have read, and whether it changed any.

`jit` skips a function and `checkpoint` runs one again. Both are right only if the function would do
the same again, and has no effects. Take

    def loss(x):
        return model.rate * np.sin(x)

Just before each line runs for the first time, `Reads` looks at the names in it. It looks up the
globals `model` and `np`, and the attributes `rate` and `sin` on every object that it knows. What it
finds is known too, and so are the items of a known container. So it holds more than the function
reads, but never less, and it holds each thing as it was before the function could touch it.

Each look-up is a step from an object found earlier, with a test of what it gave:

    globals["model"]    is a Model          vars(model)["rate"]    equals 0.5

The steps make a `Guard`. If that fails at once, the function changed something. Later, it says
whether the function would do the same again, and hands over the tensors that now lie on its paths.
A known object whose state or effects cannot be seen, such as a file or `time.time`, ends the
attempt.
"""
