"""A miss: the function runs under the tracer, which leaves a graph, a tape and a guard."""
