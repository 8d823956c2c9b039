"""Proves, from its source, that a Taichi kernel only reads an array.

Taichi's types cannot say so. But its arrays have no views, so it is enough that the parameter's
name appears only in `x.shape`, and in an `x[...]` that is used as a value.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

# Within these an element is a value, whereas most calls can take it by reference.
_EXPRESSIONS = ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare
_STATEMENTS = ast.If | ast.While | ast.Assign | ast.AugAssign | ast.AnnAssign
_BY_VALUE = {"range", "ndrange", "cast", "int", "float", "abs", "min", "max", "exp", "log", "sqrt"}


def _is_value(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    parent = parents[node]
    if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return False
    if isinstance(parent, ast.Tuple | ast.IfExp):
        return _is_value(parent, parents)
    if isinstance(parent, ast.Subscript):
        return node is parent.slice
    if isinstance(parent, ast.Call):
        name = ast.unparse(parent.func).rpartition(".")[2]
        return name in _BY_VALUE or (name.startswith("atomic_") and node in parent.args[1:])
    return isinstance(parent, _EXPRESSIONS | _STATEMENTS)


def _is_read(name: ast.Name, parents: dict[ast.AST, ast.AST]) -> bool:
    parent = parents[name]
    if isinstance(parent, ast.Subscript):
        return name is parent.value and _is_value(parent, parents)
    if isinstance(parent, ast.For):
        return name is parent.iter
    return isinstance(parent, ast.Attribute) and parent.attr == "shape"


def unproven_inputs(function: Callable[..., Any], inputs: int) -> set[int]:
    """Those of the function's first `inputs` parameters that it is not proven only to read."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return set(range(inputs))
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    names = (node for node in parents if isinstance(node, ast.Name))
    others = {name.id for name in names if not _is_read(name, parents)}
    parameters = list(inspect.signature(function).parameters)[:inputs]
    return {index for index, parameter in enumerate(parameters) if parameter in others}
