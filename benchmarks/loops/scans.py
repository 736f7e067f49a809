"""Two of the programs as JAX would have them rewritten."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


def time_warp(a: Any, b: Any) -> Any:
    def row(above: Any, x: Any) -> Any:
        def cell(left: Any, given: Any) -> Any:
            y, up, corner = given
            return ((x - y) ** 2 + jnp.minimum(jnp.minimum(up, left), corner),) * 2

        new = jax.lax.scan(cell, jnp.inf, (b, above[1:], above[:-1]))[1]
        return jnp.concatenate([jnp.array([jnp.inf]), new]), None

    return jax.lax.scan(row, jnp.full(len(b) + 1, jnp.inf).at[0].set(0), a)[0][-1]


def tridiagonal(diagonal: Any, lower: Any, upper: Any, right: Any) -> Any:
    def down(before: Any, given: Any) -> Any:
        (pivot, x), (d, low, up, r) = before, given
        return ((d - low / pivot * up, r - low / pivot * x),) * 2

    def back(after: Any, given: Any) -> Any:
        pivot, x, up = given
        return ((x - up * after) / pivot,) * 2

    rows = diagonal, lower.at[0].set(0), jnp.roll(upper, 1), right
    pivots, x = jax.lax.scan(down, (1.0, 0.0), rows)[1]
    return jax.lax.scan(back, 0.0, (pivots, x, upper), reverse=True)[1]


def with_gradient(name: str, args: tuple[Any, ...]) -> Any:
    """A call that gives the value and the gradient, or None if there is no such rewrite."""
    if (function := globals().get(name)) is None:
        return None
    compiled = jax.jit(jax.value_and_grad(lambda *each: function(*each).sum()))
    given = [*map(jnp.asarray, args)]
    return lambda: jax.block_until_ready(compiled(*given))
