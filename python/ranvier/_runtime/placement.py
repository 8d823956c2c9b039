"""Runs a native call on each device's own trials, where XLA would gather them all.

An array's `Dims` name the axes along which the call is independent; axes of one name go together. A
result that lacks a name is summed over it. The call must work at any length of those axes.
"""

import functools
import math
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from ranvier._runtime.errors import PerformanceWarning
from ranvier._runtime.jax_private import Primitive

Dims = tuple[str | None, ...]
Call = Callable[..., Sequence[Any]]
MeshAxes = dict[str, tuple[str, ...]]  # For each name, the axes of the mesh that share it out.

# True while `ranvier.sharding` traces a function of a whole network. It is part of jit's keys.
whole_network = jax.make_user_context(False)
# True while the step of a fused loop is traced. The loop is placed as a whole, and not its calls.
in_fused_step = jax.make_user_context(False)
# True while `by_compiler` traces one device's share of the trials.
_in_share = jax.make_user_context(False)


def is_one_shard() -> bool:
    """Whether what is being traced runs on one of several devices, which may wait for it."""
    mesh = jax.sharding.get_abstract_mesh()
    return _in_share.value or (bool(mesh.manual_axes) and mesh.size > 1)


def varying_axes(avals: Sequence[Any]) -> frozenset[Any]:
    """The axes of an enclosing `shard_map` along which any of the values differs."""
    return frozenset().union(*(aval.manual_axis_type.varying for aval in avals))


def vary(args: Sequence[Any], like: Sequence[Any]) -> Sequence[Any]:
    """Marks each of `args` as varying wherever any of `like` does.

    The transpose of that mark sums a shared input's gradient over the devices, so derivative rules
    need know nothing of `shard_map`.
    """
    mesh_axes = jax.sharding.get_abstract_mesh().axis_names
    if not mesh_axes:
        return args
    varying = varying_axes([jax.typeof(x) for x in like])
    lacking = [varying - jax.typeof(arg).manual_axis_type.varying for arg in args]
    return [
        jax.lax.pcast(arg, tuple(a for a in mesh_axes if a in axes), to="varying") if axes else arg
        for arg, axes in zip(args, lacking, strict=True)
    ]


def _choose(name: str, args: Sequence[Any], in_dims: Sequence[Dims]) -> MeshAxes:
    """Follows the arguments' shardings, and unless `name` is empty, says once if one cannot be."""
    chosen: MeshAxes = {}
    for arg, dims in zip(args, in_dims, strict=True):
        mesh = arg.sharding.mesh
        for axis, (label, entry) in enumerate(zip(dims, arg.sharding.spec, strict=False)):
            axes = (entry,) if isinstance(entry, str) else tuple(entry or ())
            devices = math.prod(mesh.shape[a] for a in axes)
            if devices == 1:
                continue
            if label is not None and arg.shape[axis] % devices == 0:
                if not set(axes) & set(sum(chosen.values(), ())):
                    chosen.setdefault(label, axes)
            elif name:
                warnings.warn(
                    f"{name} gathers an array of shape {arg.shape} from all devices, because axis "
                    f"{axis} is sharded. Only an axis of trials stays sharded, of a length that "
                    "the devices divide: one mapped by jax.vmap, a product's batch, or the first "
                    "axis of a fused loop's state if its step is simple enough. Map trials with "
                    "jax.vmap. To shard neurons and synapses, use ranvier.sharding.",
                    PerformanceWarning,
                    stacklevel=2,
                )
                name = ""
    return chosen


def _specs(chosen: MeshAxes, each: Sequence[Dims]) -> tuple[Any, ...]:
    return tuple(jax.P(*(chosen.get(label or "") for label in dims)) for dims in each)


def _summing(
    call: Call, chosen: MeshAxes, out_dims: Sequence[Dims], alike: Collection[int] = ()
) -> Call:
    def local(*args: Any) -> tuple[Any, ...]:
        summed = [sum((chosen[k] for k in chosen if k not in dims), ()) for dims in out_dims]
        results = enumerate(zip(call(*args), summed, strict=True))
        return tuple(
            jax.lax.psum(x, axes) if axes and k not in alike else x for k, (x, axes) in results
        )

    return local


def is_sharded_by_type(args: Sequence[Any]) -> bool:
    """Whether an argument is sharded over a mesh with explicit axes."""
    return any(any(jax.typeof(arg).sharding.spec) for arg in args)


def on_mesh_of(avals: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
    """The types `outs`; unless they are sharded, on the mesh of the arguments."""
    if varying_axes(outs) or any(any(x.sharding.spec) for x in outs):
        return list(outs)
    meshes = [aval.sharding.mesh for aval in avals if not aval.sharding.mesh.empty]
    return [
        x.update(sharding=jax.NamedSharding(meshes[0], jax.P()) if meshes else None) for x in outs
    ]


def typed(
    avals: Sequence[Any], outs: Sequence[Any], in_dims: Sequence[Dims], out_dims: Sequence[Dims]
) -> list[Any]:
    """The types `outs`, sharded as the types of the arguments are."""
    mesh = next((aval.sharding.mesh for aval in avals if any(aval.sharding.spec)), None)
    if mesh is None or any(any(x.sharding.spec) for x in outs):
        return on_mesh_of(avals, outs)
    specs = _specs(_choose("", avals, in_dims), out_dims)
    return [x.update(sharding=jax.NamedSharding(mesh, s)) for x, s in zip(outs, specs, strict=True)]


def by_type(
    name: str, call: Call, args: Sequence[Any], in_dims: Sequence[Dims], out_dims: Sequence[Dims]
) -> Sequence[Any]:
    """For arguments that are `is_sharded_by_type`."""
    avals = [jax.typeof(arg) for arg in args]
    mesh = next(aval.sharding.mesh for aval in avals if any(aval.sharding.spec))
    chosen = _choose(name, avals, in_dims)
    in_specs, out_specs = _specs(chosen, in_dims), _specs(chosen, out_dims)

    def retyped(arrays: Sequence[Any], specs: Sequence[Any]) -> Any:
        shardings = [jax.NamedSharding(mesh, spec) for spec in specs]
        return jax.sharding.reshard(list(map(jnp.asarray, arrays)), shardings)

    if in_fused_step.value:
        return retyped(call(*retyped(args, [jax.P()] * len(args))), out_specs)
    mapped = jax.shard_map(
        _summing(call, chosen, out_dims),
        mesh=mesh,
        in_specs=in_specs,
        out_specs=out_specs,
        axis_names=set(mesh.explicit_axes),
        check_vma=False,
    )
    return jax.jit(lambda *args: mapped(*retyped(args, in_specs)))(*args)


def by_compiler(
    name: str,
    whole: Call,
    call: Call,
    args: Sequence[Any],
    in_dims: Sequence[Dims],
    out_dims: Sequence[Dims],
    alike: Collection[int] = (),
) -> Sequence[Any]:
    """For a lowering: `call` is traced once XLA has chosen the shardings.

    `whole` computes the same on one device, and captures no array. The results that are `alike` on
    all devices are not summed.
    """
    from jax.experimental.custom_partitioning import SdyShardingRule, custom_partitioning

    def partition(mesh: Any, arg_types: Any, result_types: Any) -> tuple[Any, ...]:
        chosen = _choose(name, arg_types, in_dims)
        ins, outs = (
            tuple(jax.NamedSharding(mesh, spec) for spec in _specs(chosen, each))
            for each in (in_dims, out_dims)
        )

        def local(*args: Any) -> Any:
            # Types on an explicit mesh would lower to constraints, which come too late here.
            no_mesh = jax.sharding.AbstractMesh((), ())
            with jax.sharding.use_abstract_mesh(no_mesh), _in_share(bool(chosen)):
                return _summing(call, chosen, out_dims, alike)(*args)

        return mesh, local, outs, ins

    def infer(*description: Any) -> Any:
        return partition(*description)[2]

    def factors(side: str, each: Sequence[Dims]) -> tuple[Any, ...]:
        return tuple(
            tuple(label or f"{side}{k}_{axis}" for axis, label in enumerate(dims))
            for k, dims in enumerate(each)
        )

    partitioned = custom_partitioning(lambda *args: tuple(whole(*args)))
    rule = SdyShardingRule(factors("in", in_dims), factors("out", out_dims))
    partitioned.def_partition(partition, infer, sharding_rule=rule)
    return partitioned(*args)


def without_constraints(call: Call) -> Call:
    """For `by_compiler`, if `call` holds a jaxpr that may have been traced on an explicit mesh."""
    return lambda *args: _unconstrained_p.bind(*args, jaxpr=jax.make_jaxpr(call)(*args))


def _lower_unconstrained(ctx: Any, *operands: Any, jaxpr: Any) -> list[Any]:
    evaluate = functools.partial(jax.core.eval_jaxpr, jaxpr.jaxpr, jaxpr.consts)
    results = list(mlir.lower_fun(evaluate)(ctx, *operands))
    found = []

    def note(op: Any) -> Any:
        target = op.attributes["call_target_name"].value if "custom_call" in op.name else op.name
        if target in ("Sharding", "sdy.sharding_constraint"):
            found.append(op)
        return mlir.ir.WalkResult.ADVANCE

    # The function that is being written may not be part of the module.
    for scope in (mlir.ir.InsertionPoint.current.block.owner, ctx.module_context.module):
        scope.operation.walk(note)
        while found:
            op = found.pop()
            results = [op.operands[0] if x == op.result else x for x in results]
            op.result.replace_all_uses_with(op.operands[0])
            op.erase()
    return results


_unconstrained_p = Primitive("ranvier_unconstrained")
_unconstrained_p.multiple_results = True
_unconstrained_p.def_abstract_eval(
    lambda *_, jaxpr: [x.update(sharding=None) for x in jaxpr.out_avals]
)
mlir.register_lowering(_unconstrained_p, _lower_unconstrained)


def lowering(alone: Call, spread: Call) -> Callable[..., Any]:
    """A lowering rule that traces `spread` where XLA partitions the program, and else `alone`.

    The primitive must be passed to `jax_private.lower_with_devices`.
    """

    def rule(ctx: Any, *operands: Any, **params: Any) -> Any:
        program = ctx.module_context.axis_context
        is_spread = len(getattr(program, "device_assignment", None) or ()) > 1
        is_spread &= getattr(program, "abstract_mesh", None) is not None
        is_spread &= all(aval.size > 0 for aval in ctx.avals_out)
        trace = spread if is_spread else alone
        return mlir.lower_fun(trace, multiple_results=True)(ctx, *operands, **params)

    return rule
