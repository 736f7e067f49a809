"""An operator's rules, and the kernels and further operators that follow from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dispatch import registry
from dispatch.autograd.derivatives import compile_derivative
from dispatch.kernels import stock
from dispatch.kernels.backends import ArrayKernel
from dispatch.kernels.shapes import ShapeKernel
from dispatch.kernels.undo import never_failing
from dispatch.keys import BACKENDS, DispatchKey
from dispatch.operators import Kernel, Operator
from dispatch.rules.expression import Expression
from dispatch.rules.pointwise import Pointwise
from dispatch.rules.reduction import REDUCERS, reduction_kernel, reduction_meta
from dispatch.rules.transforming import Signature, linear_groups
from dispatch.schemas.schema import (
    MAX_ARGUMENTS,
    REQUIRED,
    Argument,
    Schema,
    SchemaError,
    parse_schema,
)
from dispatch.schemas.signatures import fitted_inverse

if TYPE_CHECKING:
    from dispatch.library import Library

_TENSOR = Argument("", "Tensor")
_WRITTEN = Argument("", "Tensor", alias="a", is_written=True)
_OUT = replace(_WRITTEN, name="out", keyword_only=True)
_REDUCTION = parse_schema("f(Tensor x, int[] axes, bool keepdims, dtype dtype) -> Tensor")
# Each rule, and those that it leaves nothing to do.
_EXCLUDED = {
    "view": ("kernel", "cuda", "inverse"),
    "pure": ("kernel", "cuda"),
    "signature": ("batching",),
}
LATE_RULES = ("derivative", "batching", "signature", "linear")
_ROLE_KERNELS: dict[str, Callable[[], Kernel]] = {
    "view_copy": stock.ViewCopy,
    "convert": stock.Convert,
    "copy": stock.Copy,
}


@dataclass(frozen=True)
class Rules:
    """The keywords of `Library.define`. docs/extending.md describes each."""

    meta: Callable[..., Any] | None = None
    derivative: Any = None
    expression: str | None = None
    inverse: Callable[..., Any] | None = None
    kernel: Callable[..., Any] | None = None
    cuda: Callable[..., Any] | None = None
    reduction: str | None = None
    view: Callable[..., Any] | None = None
    readonly: bool = False
    pure: Operator | None = None
    scatter_of: Operator | None = None
    never_fails: bool = False
    role: str | None = None
    batching: Callable[..., Any] | None = None
    signature: str | None = None
    linear: Any = None

    @property
    def takes_numbers(self) -> bool:
        return self.expression is not None or bool(self.pure and self.pure.pointwise)

    def for_transforms(self) -> dict[str, Any]:
        return {word: getattr(self, word) for word in LATE_RULES}

    @classmethod
    def checked(cls, schema: Schema, given: dict[str, Any]) -> Rules:
        name, known = schema.full_name, cls.__dataclass_fields__
        for word, rule in given.items():
            if word not in known:
                raise TypeError(f"{name}: unknown rule {word!r}; the rules are {', '.join(known)}")
            if word in ("meta", "inverse", "kernel", "cuda", "view", "batching") and not (
                rule is None or callable(rule)
            ):
                raise TypeError(f"{name}: {word}= must be callable, got {rule!r}")
            if word in ("pure", "scatter_of") and not isinstance(rule, Operator | None):
                raise TypeError(f"{name}: {word}= must be an operator, got {rule!r}")
        rules = cls(**given)
        if not isinstance(rules.expression, str | None):
            raise TypeError(
                f'{name}: expression= is a string over the arguments, such as "x * exp(-x)"; '
                "register a function of tensors for DispatchKey.Composite instead"
            )
        if rules.pure and not _is_form_of(schema, rules.pure.schema):
            raise SchemaError(
                f"{name}: pure= needs an operator with one Tensor as its result, and the same "
                "arguments in the same order, but for the mark on the first, or for a last one "
                "that takes the result"
            )
        if rules.view and [each.is_list for each in schema.returns] != [False]:
            raise SchemaError(f"{name}: view= is for an operator with one result")
        for word, rivals in _EXCLUDED.items():
            for rival in rivals:
                if given.get(word) is not None and given.get(rival) is not None:
                    raise SchemaError(f"{name}: with {word}=, the rule {rival}= would never run")
        if (rules.inverse or rules.view or rules.readonly) and not schema.is_view:
            raise SchemaError(f"{name}: inverse=, view= and readonly= are for view operators")
        if rules.never_fails and not schema.is_mutable:
            raise SchemaError(f"{name}: never_fails= is for operators that write an argument")
        if rules.expression is not None and not _is_elementwise(schema):
            raise SchemaError(
                f"{name}: expression= needs tensors and numbers as arguments, a tensor first, "
                "and one tensor as the result"
            )
        if rules.scatter_of and not _is_scatter_of(schema, rules.scatter_of.schema):
            raise SchemaError(
                f"{name}: scatter_of= needs an operator f_(Tensor(a!) x, ...) that writes only x, "
                "for the schema (Tensor base, Region region, ...) -> Tensor"
            )
        if rules.reduction is not None and not (
            rules.reduction in REDUCERS and _is_pure_of(schema, _REDUCTION.arguments)
        ):
            raise SchemaError(
                f"{name}: reduction= is one of {', '.join(REDUCERS)}, for the arguments "
                "(Tensor x, int[] axes, bool keepdims, dtype dtype) and one Tensor as the result"
            )
        return rules


def _is_elementwise(schema: Schema) -> bool:
    plain = all(
        each.type in ("Tensor", "Scalar", "int", "float", "complex", "bool")
        and not (each.is_list or each.is_optional)
        for each in (*schema.arguments, *schema.returns)
    )
    return (
        plain
        and not schema.is_view
        and [each.type for each in schema.arguments[:1]] == ["Tensor"]
        and not any(each.is_written for each in schema.arguments[1:])
        and [each.type for each in schema.returns]
        in (["Tensor"], [] if schema.is_mutable else None)
    )


def _unmarked(entries: tuple[Argument, ...]) -> tuple[Argument, ...]:
    return tuple(replace(each, alias=None, is_written=False) for each in entries)


def _is_pure_of(schema: Schema, arguments: tuple[Argument, ...]) -> bool:
    """Whether a schema takes arguments of these types, and only gives one new tensor."""
    return (
        _types(schema.arguments) == _types(arguments)
        and _types(schema.returns) == _types((_TENSOR,))
        and not (schema.is_view or schema.is_mutable)
    )


def _keep_places(first: tuple[Argument, ...], second: tuple[Argument, ...]) -> bool:
    """Whether arguments that are passed on by position mean the same to both: no name moves."""
    places = {argument.name: place for place, argument in enumerate(first)}
    return all(places.get(each.name, place) == place for place, each in enumerate(second))


def _target(mutator: Schema) -> int | None:
    """The place of the one tensor that an operator writes, if it has no other result."""
    written = [place for place, each in enumerate(mutator.arguments) if each.is_written]
    if len(written) != 1 or not all(result.alias for result in mutator.returns):
        return None
    target = mutator.arguments[written[0]]
    return None if target.is_list or target.is_optional else written[0]


def _is_form_of(mutator: Schema, pure: Schema) -> bool:
    """Whether `mutator` could be the in-place or the out form of `pure`."""
    target, given = _target(mutator), mutator.arguments
    if not _keep_places(given[: len(pure.arguments)], pure.arguments):
        return False
    if target == len(pure.arguments):
        return _is_pure_of(pure, given[:-1])
    return target == 0 and _is_pure_of(pure, given)


def _is_scatter_of(schema: Schema, mutator: Schema) -> bool:
    arguments = (_TENSOR, Argument("", "Region"), *mutator.arguments[1:])
    is_in_order = _keep_places(mutator.arguments[1:], schema.arguments[2:])
    return _target(mutator) == 0 and _is_pure_of(schema, arguments) and is_in_order


def _types(entries: tuple[Argument, ...]) -> list[tuple[Any, ...]]:
    return [(e.type, e.is_list, e.length, e.is_optional, e.has_optional_items) for e in entries]


def _functional_schema(schema: Schema) -> Schema:
    """The pure counterpart of a view or mutating operator."""
    if schema.is_view:
        name, returns = f"{schema.name}_copy", schema.returns
    else:
        name = f"{schema.name.rstrip('_')}_functional"
        written = [each for each in schema.arguments if each.is_written]
        returns = (
            *[replace(each, name="", keyword_only=False, default=REQUIRED) for each in written],
            *[each for each in schema.returns if not each.alias],
        )
    return Schema(name, schema.overload, _unmarked(schema.arguments), _unmarked(returns))


def _find_called(caller: Operator, namespace: str, name: str) -> Operator | None:
    """In an expression, a bare name is an operator of the same namespace, or else a built-in."""
    places = [namespace] if namespace else [caller.name.partition("::")[0], "ops"]
    return next(filter(None, [registry.find_op(f"{each}::{name}") for each in places]), None)


def attach(op: Operator, rules: Rules) -> None:
    """Put the rules where the keys' fallbacks read them."""
    op.meta, op.view, op.pure = rules.meta, rules.view, rules.pure
    op.inverse = rules.inverse and fitted_inverse(op.schema, rules.inverse)
    op.reduction, op.readonly_view = rules.reduction, rules.readonly
    if rules.expression is not None and not op.is_mutable:
        names = [argument.name for argument in op.schema.arguments]
        find = partial(_find_called, op)
        op.pointwise = Pointwise(Expression(rules.expression, names, op.schema.full_name, find))
    attach_for_transforms(op, rules)


def attach_for_transforms(op: Operator, rules: Rules) -> None:
    """These rules may also be added later."""
    if rules.derivative is not None:
        op.derivative = compile_derivative(op.schema, rules.derivative, partial(_find_called, op))
    if rules.signature is not None or rules.batching is not None:
        op.batching = rules.batching or Signature(op, rules.signature)
    if rules.linear is not None:
        op.linear = linear_groups(op.schema, rules.linear)


def _on_arrays(kernel: Callable[..., Any]) -> Kernel:
    return ArrayKernel(lambda namespace: partial(kernel, namespace), True)


def _stock_kernels(op: Operator, rules: Rules) -> dict[DispatchKey, Kernel | None]:
    """The kernel that the rules imply for each back end."""
    everywhere: Kernel | None = None
    if rules.role in _ROLE_KERNELS:
        everywhere = _ROLE_KERNELS[rules.role]()
    elif rules.scatter_of:
        everywhere = stock.Scatter(rules.scatter_of)
    elif rules.view:
        everywhere = stock.RuleView()
    real = shapes = everywhere
    if op.pointwise:
        real, shapes = (
            ArrayKernel(op.pointwise.expression.kernel, True, trusted=True),
            stock.PointwiseShape(),
        )
    elif rules.reduction:
        real = ArrayKernel(partial(reduction_kernel, rules.reduction), True, trusted=True)
        shapes = ShapeKernel(partial(reduction_meta, rules.reduction), True)
    if rules.kernel:
        real = _on_arrays(rules.kernel)
    if rules.meta:
        shapes = ShapeKernel(rules.meta, True)
    cuda = _on_arrays(rules.cuda) if rules.cuda else real
    return {DispatchKey.CPU: real, DispatchKey.CUDA: cuda, DispatchKey.Meta: shapes}


def _define_in_place_and_out(library: Library, op: Operator) -> None:
    schema = op.schema
    first = replace(schema.arguments[0], alias="a", is_written=True)
    forms = [
        Schema(f"{schema.name}_", schema.overload, (first, *schema.arguments[1:]), (_WRITTEN,))
    ]
    names = [argument.name for argument in schema.arguments]
    if len(names) < MAX_ARGUMENTS and "out" not in names:
        overload = f"{schema.overload}_out".lstrip("_")
        forms.append(Schema(schema.name, overload, (*schema.arguments, _OUT), (_WRITTEN,)))
    for form in forms:
        if not registry.find_op(f"{library.namespace}::{form.full_name}"):
            library.define(form, pure=op)


def _pair_by_name(library: Library, op: Operator) -> list[Callable[[], None]]:
    """`f` is the pure form of `f_` when they take the same arguments and `f_` writes the first."""
    name, dot, overload = op.schema.full_name.partition(".")
    pure, mutator = (
        library.find(f"{name.removesuffix('_')}{end}{dot}{overload}") for end in ("", "_")
    )
    if not pure or not mutator or mutator.scatter or mutator.target:
        return []
    if mutator.pure and not mutator.is_paired:
        return []
    if mutator.derivative or not _is_form_of(mutator.schema, pure.schema):
        return []
    return [registry.add_pair(pure, mutator)]


def unused_functional_schema(op: Operator) -> Schema:
    """The schema of an operator's pure counterpart, under a name that its namespace has free."""
    schema, namespace = _functional_schema(op.schema), op.name.partition("::")[0]
    while registry.find_op(f"{namespace}::{schema.full_name}"):
        schema = replace(schema, overload=f"{schema.overload}_derived".lstrip("_"))
    return schema


def link_functional(library: Library, op: Operator, functional: Operator) -> None:
    """Make `functional` the operator by which Functionalize reaches the kernels of `op`."""
    kernel = stock.CopyOfView(op) if op.is_view else stock.OnCopies(op)
    for key in BACKENDS:
        library.impl(functional, key, kernel)
    op.functional = functional


def derive(library: Library, op: Operator, rules: Rules) -> list[Callable[[], None]]:
    """Register what follows from the rules. Returns how to undo the links to other operators."""
    if rules.expression is not None and op.is_mutable:
        pure = replace(_functional_schema(op.schema), returns=(_TENSOR,))
        op.pure = library.define(pure, expression=rules.expression, derivative=rules.derivative)
        registry.refresh(op)
    for key, kernel in _stock_kernels(op, rules).items():
        if kernel:
            library.impl(op, key, kernel)
    if rules.role:
        op.take_role(rules.role)
        registry.refresh(op)
    if mutator := rules.scatter_of:
        mutator.scatter, op.mutator = op, mutator
        return [lambda: setattr(mutator, "scatter", None)]
    if op.pointwise and not op.schema.name.endswith("_functional"):
        _define_in_place_and_out(library, op)
    elif (op.is_mutable and not op.pure) or (op.is_view and (not rules.view or op.derivative)):
        schema = unused_functional_schema(op)
        link_functional(library, op, library.define(schema, **rules.for_transforms()))
    if rules.never_fails:
        never_failing.add(op)
    return [*_pair_by_name(library, op), partial(never_failing.discard, op)]
