"""Equations that call a jaxpr: functions, branches, loops and custom derivatives.

A scalar is the same on all devices, so they all take the same branch and the same number of steps,
and collectives are safe anywhere.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend import source_info_util
from jax.extend.core import mapped_aval

from ranvier._fuse.replay import within
from ranvier._fuse.scan import fused_scan
from ranvier.sharding import _faults, _stages
from ranvier.sharding._device import Device, Rule, Value, bind, is_float
from ranvier.sharding._places import Place
from ranvier.sharding._program import COLLECTIVES, Program, is_library

Places = Sequence[Place | None]
# Settles the place of one result, given its position and its value.
Choose = Callable[[Device, int, Value], Place | None]


def _has_checks(equation: Any) -> bool:
    return any(inner.primitive.name == "ranvier_check" for inner in within([equation]))


def _is_whole(equation: Any, operands: Sequence[Value]) -> bool:
    """Whether the equation can be bound as it stands."""

    def needs_rule(inner: Any) -> bool:
        name = inner.primitive.name
        is_shard = name == "ranvier_product" and inner.params["spec"].whole[0]
        is_shard = is_shard or (name == "ranvier_visit" and inner.params["visit"].walk.is_shard)
        return is_shard or name in ("ranvier_check", "pvary", *COLLECTIVES)

    return not any(x.place for x in operands) and not any(map(needs_rule, within([equation])))


def _line(jaxpr: Any) -> Any:
    """For a library's function, its caller's line. Its own is of the call that first traced it."""
    source = getattr(jaxpr, "jaxpr", jaxpr).debug_info.func_src_info or ""
    is_users = " at " in source and not is_library(source.partition(" at ")[2])
    return None if is_users else source_info_util.current().traceback


def _trace(
    device: Device, jaxpr: Any, operands: Sequence[Value], choose: Choose, *, faults: bool = False
) -> tuple[Program, Places]:
    """The jaxpr on one device, as `program(index, *arrays)`, and the places of its results.

    Args:
        operands: their arrays may be mere types.
        faults: whether the last operand and the last result are the fault.
    """
    places: list[Place | None] = []

    def local(index: jax.Array, *arrays: Any) -> list[Any]:
        args = [x.holding(array) for array, x in zip(arrays, operands, strict=True)]
        inner = dataclasses.replace(
            device, index=index, fault=args.pop() if faults else _faults.none()
        )
        results = inner.run(jaxpr, args)
        results += [inner.fault] if faults else []
        places.extend(choose(inner, k, x) for k, x in enumerate(results))
        return list(map(inner.moved, results, places))

    return Program.of(local, device.index, *(x.array for x in operands)), places


def _as_found(device: Device, position: int, value: Value) -> Place | None:
    return value.place


def _as_in(places: Places) -> Choose:
    return lambda device, position, value: places[position]


def _values(arrays: Sequence[Any], places: Places) -> list[Value]:
    return [Value(array, place) for array, place in zip(arrays, places, strict=True)]


def _arrays(values: Sequence[Value]) -> list[Any]:
    return [value.array for value in values]


def _shifted(place: Place | None, by: int) -> Place | None:
    return place and place.at(place.dim + by)


def _settle(
    device: Device, body: Any, consts: Any, init: list[Value], xs: Sequence[Value], faults: bool
) -> tuple[Program, list[Value], Places]:
    """A loop's step, its first carry and the places of its outputs.

    A carry is sharded if it starts so, or if any step makes it so. With `faults`, the fault joins
    the end of the carry.
    """
    count, init = len(init), [*init, device.fault] if faults else init
    last = len(getattr(body, "jaxpr", body).outvars)

    def choose(inner: Device, position: int, value: Value) -> Place | None:
        if count <= position < last:
            return inner.as_output(value).place
        return init[min(position, count)].place or value.place

    while True:
        carry = _values(_arrays(init), [x.place for x in init])  # Steps compute it.
        operands = [*consts, *carry[:count], *xs, *carry[count:]]
        step, found = _trace(device, body, operands, choose, faults=faults)
        places = [*found[:count], *found[last:]]
        if places == [x.place for x in init]:
            break
        init = _values(list(map(device.moved, init, places)), places)

    def fault_first(atoms: Sequence[Any], end: int) -> list[Any]:
        return [*atoms[:end], atoms[-1], *atoms[end:-1]] if faults else list(atoms)

    invars, outvars = fault_first(step.invars, 1 + len(consts) + count), step.outvars
    return (
        step._replace(invars=invars, outvars=fault_first(outvars, count)),
        init,
        found[count:last],
    )


def _carried(device: Device, arrays: Any, init: Sequence[Value], faults: bool) -> list[Value]:
    carry = _values(arrays, [x.place for x in init])
    if faults:
        device.fault = carry.pop()
    return carry


def _scan(
    loop: _stages.Loop, device: Device, equation: Any, operands: list[Value], **options: Any
) -> list[Value]:
    body, faults = options.pop("body"), _has_checks(equation)
    jaxpr = getattr(body, "jaxpr", body)

    def unstacked(outside: Any, inside: Any) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))

    end = unstacked(equation.invars, jaxpr.invars)
    start = end - unstacked(equation.outvars, jaxpr.outvars)
    consts = operands[:start]
    xs = [Value(device.whole(x)) if x.place and x.place.dim == 0 else x for x in operands[end:]]
    rows = [
        Value(mapped_aval(options["length"], 0, jax.typeof(x.array)), _shifted(x.place, -1))
        for x in xs
    ]
    step, init, places = _settle(device, body, consts, operands[start:end], rows, faults)
    fixed = [device.index, *_arrays(consts)]
    carry, ys = _stages.scan(loop, step, fixed, _arrays(init), _arrays(xs), **options)
    return _carried(device, carry, init, faults) + _values(ys, [_shifted(p, 1) for p in places])


def _plain_scan(
    device: Device, equation: Any, operands: list[Value], loop: _stages.Loop = jax.lax.scan
) -> list[Value] | None:
    if loop is jax.lax.scan and _is_whole(equation, operands):
        return None
    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    return _scan(loop, device, equation, operands, body=equation.params["jaxpr"], **options)


def _fused_scan(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    if _is_whole(equation, operands):
        return None
    loop = equation.params["loop"]
    options = {name: getattr(loop, name) for name in ("length", "reverse", "unroll")}
    fused = functools.partial(fused_scan, fallback=loop.mode.may_fall_back)
    return _scan(fused, device, equation, operands, body=loop.step, **options)


def scan_to_fuse(step: Callable[..., Any], init: Any, xs: Any, fallback: bool) -> Any:
    """`fused_scan`, which is translated only on the device. The whole may be beyond its limits."""

    def steps(init: Any, xs: Any) -> Any:
        return jax.lax.scan(step, init, xs)

    steps.__name__ = _FUSED[fallback]
    return jax.jit(steps)(init, xs)


_FUSED = "ranvier_steps_to_fuse", "ranvier_steps_to_fuse_if_possible"


def _call(device: Device, equation: Any, operands: list[Value]) -> list[Value]:
    jaxpr = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
    if (name := equation.params.get("name")) not in _FUSED:
        return device.run(jaxpr, operands, _line(jaxpr))
    fused = functools.partial(fused_scan, fallback=name == _FUSED[True])
    rules: dict[str, Rule] = {**device.rules, "scan": functools.partial(_plain_scan, loop=fused)}
    return device.run(jaxpr, operands, rules=rules)


def _while(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    params, faults = equation.params, _has_checks(equation)
    # vmap may have given each element a condition of its own.
    if _is_whole(equation, operands) or params["cond_jaxpr"].out_avals[0].ndim:
        return None
    start, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    tested, consts, count = operands[:start], operands[start:end], len(operands) - end
    step, init, _ = _settle(device, params["body_jaxpr"], consts, operands[end:], [], faults)
    test, _ = _trace(device, params["cond_jaxpr"], [*tested, *init[:count]], _as_found)
    carry = jax.lax.while_loop(
        lambda carry: test(device.index, *_arrays(tested), *carry[:count])[0],
        lambda carry: step(device.index, *_arrays(consts), *carry),
        _arrays(init),
    )
    results = _carried(device, carry, init, faults)
    _note_faults(device, equation, params["cond_jaxpr"], [*tested, *results])
    return results


def _cond(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    if _is_whole(equation, operands) or equation.params.get("branches_platforms"):
        return None
    faults = _has_checks(equation)
    args = [*operands[1:], device.fault] if faults else operands[1:]

    def branches(choose: Choose) -> Any:
        each = (_trace(device, b, args, choose, faults=faults) for b in equation.params["branches"])
        return zip(*each, strict=True)

    programs, found = branches(_as_found)
    places = [next(filter(None, each), None) for each in zip(*found, strict=True)]
    if any(each != places for each in found):
        programs, _ = branches(_as_in(places))
    calls = [functools.partial(program, device.index, *_arrays(args)) for program in programs]
    arrays = jax.lax.switch(operands[0].array, calls)
    return _carried(device, arrays, _values(arrays, places), faults)


def _note_faults(device: Device, equation: Any, jaxpr: Any, operands: list[Value]) -> None:
    """Runs a call's checks outside it. The rest of that second evaluation is dead."""
    if _has_checks(equation):
        device.run(jaxpr, [Value(jax.lax.stop_gradient(x.array), x.place) for x in operands])


def _checkpoint(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    if _is_whole(equation, operands):
        return None
    params = equation.params
    _note_faults(device, equation, params["jaxpr"], operands)
    program, places = _trace(device, params["jaxpr"], operands, _as_found)
    again = jax.checkpoint(
        program.__call__, policy=params["policy"], prevent_cse=bool(params["prevent_cse"])
    )
    return _values(again(device.index, *_arrays(operands)), places)


class _Custom:
    """A call with a derivative of its own, which is taken of the whole and then sharded."""

    def __init__(self, device: Device, equation: Any, jaxpr: Any, operands: list[Value]) -> None:
        _note_faults(device, equation, jaxpr, operands)
        self.equation, self.places = equation, [x.place for x in operands]
        self.primal, self.result_places = _trace(device, jaxpr, operands, _as_found)
        # Rules run when this trace may have ended, so they keep none of its values.
        index: Any = jax.typeof(device.index)
        self.device = dataclasses.replace(device, index=index, fault=_faults.none(), is_linear=True)
        self.types = [atom.aval for atom in equation.invars]
        self.floats = [k for k, var in enumerate(equation.outvars) if is_float(var.aval)]

    def _of(self, args: Sequence[Any], moving: Sequence[int]) -> Callable[..., Any]:
        """The whole call, from some operands to its float results and all its results."""

        def call(*values: Any) -> Any:
            replaced = dict(zip(moving, values, strict=True))
            results = bind(self.equation, [replaced.get(k, x) for k, x in enumerate(args)])
            return _pick(results, self.floats), results

        return call

    def _run(self, whole: Any, more: Any, places: Places, wanted: Places, *arrays: Any) -> Any:
        """`whole(operands, more)` on the device. `arrays` are its index and those arguments."""
        jaxpr = jax.make_jaxpr(whole)(self.types, more)
        operands = _values(arrays[1:], [*self.places, *places])
        return _trace(self.device, jaxpr, operands, _as_in(wanted))[0](*arrays)

    def jvp(self, primals: Any, tangents: Any) -> Any:
        moving = [k for k, t in enumerate(tangents[1:]) if not isinstance(t, SymbolicZero)]
        moving = [k for k in moving if is_float(self.types[k])]

        def whole(args: Any, tangents: Any) -> Any:
            call = self._of(args, moving)
            _, changes, results = jax.jvp(call, _pick(args, moving), tangents, has_aux=True)
            return [*results, *changes]

        wanted = [*self.result_places, *_pick(self.result_places, self.floats)]
        given = _pick(self.types, moving), _pick(self.places, moving)
        arrays = self._run(whole, *given, wanted, *primals, *_pick(tangents[1:], moving))
        results = arrays[: len(self.result_places)]
        changes = dict(zip(self.floats, arrays[len(results) :], strict=True))
        zeros = zero_from_primal(results, symbolic_zeros=True)
        return results, [changes.get(k, zero) for k, zero in enumerate(zeros)]

    def forward(self, *primals: Any) -> Any:
        moving = [k for k, x in enumerate(primals[1:]) if x.perturbed and is_float(x.value)]
        arrays = [x.value for x in primals]

        def whole(args: Any, _: Any) -> Any:
            return jax.vjp(self._of(args, moving), *_pick(args, moving), has_aux=True)[2]

        # The keys of a dict are static, and so reach the backward pass as they are.
        return self._run(whole, [], [], self.result_places, *arrays), (
            arrays,
            dict.fromkeys(moving),
        )

    def backward(self, saved: Any, cotangents: Any) -> Any:
        arrays, moving = saved[0], sorted(saved[1])

        def whole(args: Any, cotangents: Any) -> Any:
            pull = jax.vjp(self._of(args, moving), *_pick(args, moving), has_aux=True)[1]
            return pull(cotangents)

        types = [self.equation.outvars[k].aval for k in self.floats]
        given = [jax.interpreters.ad.instantiate_zeros(_as_zero(x)) for x in cotangents]
        places = _pick(self.result_places, self.floats), _pick(self.places, moving)
        pulled = self._run(whole, types, *places, *arrays, *_pick(given, self.floats))
        return None, *map(dict(zip(moving, pulled, strict=True)).get, range(len(self.types)))


def _as_zero(x: Any) -> Any:
    return jax.interpreters.ad.Zero(x.aval) if isinstance(x, SymbolicZero) else x


def _pick(items: Sequence[Any], chosen: Sequence[int]) -> list[Any]:
    return [items[k] for k in chosen]


def _custom(
    device: Device, equation: Any, operands: list[Value], jaxpr: Any = None
) -> list[Value] | None:
    if _is_whole(equation, operands):
        return None
    custom = _Custom(device, equation, jaxpr or equation.params["call_jaxpr"], operands)
    kind = type(equation.params["_prim"]).__name__ if "_prim" in equation.params else ""
    call: Any
    if equation.primitive.name == "custom_vjp_call" or "VJP" in kind:
        call = jax.custom_vjp(lambda *arrays: custom.primal(*arrays))
        call.defvjp(custom.forward, custom.backward, symbolic_zeros=True)
    else:
        call = jax.custom_jvp(lambda *arrays: custom.primal(*arrays))
        call.defjvp(custom.jvp, symbolic_zeros=True)
    return _values(call(device.index, *_arrays(operands)), custom.result_places)


def _other(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    """A primitive that is evaluated by JAX's operations, such as a library's surrogate spike."""
    primitive = equation.primitive
    evaluate = primitive.to_lojax if primitive.name == "call_hi_primitive" else primitive.impl
    module = getattr(getattr(evaluate, "func", evaluate), "__module__", None) or "jax"
    is_foreign = module.partition(".")[0] not in ("jax", "ranvier")
    if not (is_foreign or primitive.name == "call_hi_primitive"):
        return None
    if equation.effects or not any(x.place for x in operands):
        return None
    try:
        types = [atom.aval for atom in equation.invars]
        jaxpr = jax.make_jaxpr(functools.partial(evaluate, **equation.params))(*types)
    except Exception:  # It needs concrete values, in one way or another.
        return None
    is_circular = is_foreign and any(inner.primitive is primitive for inner in within(jaxpr.eqns))
    results = [(x.shape, x.dtype) for x in jaxpr.out_avals]
    if is_circular or results != [(var.aval.shape, var.aval.dtype) for var in equation.outvars]:
        return None
    return _custom(device, equation, operands, jaxpr)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("jit", "closed_call"), _call),
    **dict.fromkeys(("remat2", "checkpoint"), _checkpoint),
    **dict.fromkeys(("custom_jvp_call", "custom_vjp_call"), _custom),
    "scan": _plain_scan,
    "ranvier_fused_scan": _fused_scan,
    "while": _while,
    "cond": _cond,
    "other": _other,
}
