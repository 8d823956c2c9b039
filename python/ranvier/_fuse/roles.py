"""What each operand of a `scan` is to its step."""

import enum
from collections.abc import Sequence
from typing import Any


class Role(enum.Enum):
    """Of a step's argument. Each is the builder's function that declares one."""

    CONSTANT = "constant"
    CARRY = "carry"
    SLICED = "sliced"


def roles_of(scan: Any) -> tuple[Role, ...]:
    """Of a `scan` equation's operands."""
    body = getattr(scan.params["jaxpr"], "jaxpr", scan.params["jaxpr"])

    def count_unstacked(outside: Any, inside: Any) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))

    carries = count_unstacked(scan.outvars, body.outvars)
    constants = count_unstacked(scan.invars, body.invars) - carries
    sliced = len(body.invars) - constants - carries
    return (Role.CONSTANT,) * constants + (Role.CARRY,) * carries + (Role.SLICED,) * sliced


def by_role(roles: Sequence[Role], items: Sequence[Any]) -> list[list[Any]]:
    """The constants, the carries and the sliced arrays."""
    return [[x for x, own in zip(items, roles, strict=True) if own == role] for role in Role]
