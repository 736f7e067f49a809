"""The pure operators that views and writes become. pieces.pyx has their gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dispatch import Region
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.library import define
from ops._primitives import pieces
from ops._primitives.index_kernels import put, put_meta
from ops._primitives.region_writes import check_linear

copy_ = define("copy_(Tensor(a!) x, Tensor source) -> Tensor(a!)", role="copy")
index_put_ = define(
    "index_put_(Tensor(a!) x, Index index, Tensor? values, str? combine=None) -> Tensor(a!)",
    kernel=put,
    cuda=gpu.indexing.kernel("put"),
    meta=put_meta,
)


def linear_in(names: str) -> Callable[..., str]:
    """The `linear=` rule of an operator on a region."""

    def rule(base: Tensor, region: Region, *_: Any) -> str:
        check_linear(region)
        return names

    return rule


view_copy = define(
    "as_strided_copy(Tensor base, Region region) -> Tensor",
    role="view_copy",
    derivative=pieces.of_view,
    linear=linear_in("base"),
)
define(
    "as_strided_scatter(Tensor base, Region region, Tensor source) -> Tensor",
    role="scatter",
    scatter_of=copy_,
    derivative={"base": pieces.without_region, "source": pieces.of_region},
    linear=linear_in("base source"),
)
