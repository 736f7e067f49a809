"""The dispatcher: keys, schemas, operator tables, the tensor, and automatic differentiation.

A call goes to the highest key in `((argument keys | included) - excluded) & the operator's mask`.
"""

from typing import TYPE_CHECKING

try:
    from dispatch.state import exclude, include
except ModuleNotFoundError as error:
    if error.name != "dispatch.state":
        raise
    raise ImportError(
        f"keyfuse's extensions are not built for this Python in {__path__[0]}; run `make build` in "
        "the clone, or start Python in another folder to use an installed keyfuse"
    ) from None

from dispatch import autograd
from dispatch.autograd.key import Autograd
from dispatch.data import scalar_types  # noqa: F401
from dispatch.kernels.writes import InplaceOrView
from dispatch.keys import DispatchKey, DispatchKeySet, local_state
from dispatch.layout import Layout, Region
from dispatch.library import Library
from dispatch.operators import Operator
from dispatch.registry import all_ops, dump_table, fallthrough, get_op
from dispatch.rules.expression import ExpressionError
from dispatch.schemas.schema import Schema, SchemaError, parse_schema
from dispatch.tensor import Tensor, carrying, payload
from dispatch.tools.lazy import on_first_use
from dispatch.tools.paths import FormerModules, claim
from dispatch.tools.recording import Call, record

if TYPE_CHECKING:
    from dispatch.tools.checking import OpcheckError, opcheck
    from dispatch.tools.graph import Graph
else:
    __getattr__, __dir__ = on_first_use(
        globals(),
        OpcheckError="dispatch.tools.checking",
        opcheck="dispatch.tools.checking",
        Graph="dispatch.tools.graph",
    )

__all__ = [
    "Call",
    "DispatchKey",
    "DispatchKeySet",
    "ExpressionError",
    "Graph",
    "Layout",
    "Library",
    "OpcheckError",
    "Operator",
    "Region",
    "Schema",
    "SchemaError",
    "Tensor",
    "all_ops",
    "autograd",
    "carrying",
    "dump_table",
    "exclude",
    "fallthrough",
    "get_op",
    "include",
    "local_state",
    "opcheck",
    "parse_schema",
    "payload",
    "record",
]
claim(globals(), __all__)
FormerModules(__name__, ["checking", "expression", "graph", "recording", "schema"], {}).install()

_library = Library("dispatch", trusted=True)
_library.fallback(DispatchKey.InplaceOrView, InplaceOrView())
_library.fallback(DispatchKey.Autograd, Autograd())
# Until their packages are imported, these two keys do nothing.
_library.fallback(DispatchKey.Functionalize, fallthrough)
_library.fallback(DispatchKey.Fusion, fallthrough)
