"""All the calls that go up the layers of `ops`. ops/__init__.py registers each of these."""

from types import ModuleType
from typing import Any

# For a door: `errors.heeded`, `handover.hand_over` and `retrying.through_door`, which make the call
# through it again.
errors: Any
handover: Any
retrying: Any
# For a ufunc's methods, which are written in ufuncs: `folding.with_gradient`, `indexing.update_at`.
folding: Any
indexing: Any
# For the derivatives of a length at zero, which are written in other operators.
lengths: Any
# For the protocols by which other libraries ask a tensor for its functions.
ops: ModuleType
