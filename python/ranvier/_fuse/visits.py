"""A visit outside a fused loop, which is compiled as a loop of one step."""

from collections.abc import Sequence
from typing import Any

import jax

from ranvier._fuse import lowering
from ranvier._fuse.loop import CANNOT_FUSE
from ranvier._fuse.roles import Role
from ranvier._fuse.translate import translate
from ranvier._product import plain_visit
from ranvier._product.visit import visit_p
from ranvier._product.visit_spec import Side, Visit
from ranvier._runtime import backends
from ranvier._runtime.primitive import keeping_types


def _read_first(visit: Visit, types: Sequence[Any]) -> list[int]:
    """The arrays of which a synapse reads only its own element, and that can equal no sum."""
    own = [k for k, x in enumerate(visit.operands) if x.side == Side.SYNAPSE]
    names = [name for name, _ in visit.structure]
    if "permutation" not in names:
        own += [k for k, x in enumerate(names, len(visit.operands)) if x in ("indices", "delays")]
    sums = {(x.size, x.dtype) for k, x in enumerate(types[: visit.written]) if k not in own}
    return [k for k in own if (types[k].size, types[k].dtype) not in sums]


def _call(platform: str | None, args: Sequence[Any], visit: Visit) -> list[Any]:
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args]
    step = jax.make_jaxpr(lambda *arrays: visit_p.bind(*arrays, visit=visit))(*types)
    roles = [Role.CARRY if k < visit.written else Role.CONSTANT for k in range(len(args))]
    program = translate(step, roles, is_derivative=False)
    read_first = _read_first(visit, types)
    # XLA shares memory between equal arrays only. A large reverse index equals no state.
    names = enumerate((name for name, _ in visit.structure), len(visit.operands))
    apart = [k for k, x in names if x in ("indices", "permutation") and visit.walk.entries > 4096]
    return lowering.call_program(
        program.prepare(platform),
        program,
        (*args, *program.constants),
        range(visit.written),
        types[: visit.written],
        read_first=read_first,
        never_shared=apart,
    )


def _lower(platform: str | None, *args: Any, visit: Visit) -> list[Any]:
    with keeping_types(args):
        if backends.runs_natively(platform, visit.walk.backend):
            try:
                return _call(platform, args, visit)
            except CANNOT_FUSE as error:
                cause = str(error.args[0]).replace("fused_scan", "Ranvier", 1)
                backends.say_once(
                    f"A synapse's rule is evaluated on every synapse, silent or not: {cause}"
                )
        return plain_visit.evaluate(visit, args)


backends.register(visit_p, _lower)
