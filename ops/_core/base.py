"""`Tensor`, as the modules beneath `ops.Tensor` know it.

That class is made of their functions, so they cannot import it. They get its base class, of which
every tensor is an instance: test with `isinstance`, never with `type(x) is`.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ops._tensor import Tensor
else:
    from dispatch.tensor import Tensor

__all__ = ["Tensor"]
