"""Other libraries' primitives fuse if they evaluate themselves with JAX's operations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import check
from jax.extend.core import Primitive
from jax.interpreters import mlir

import ranvier


def primitive_of(evaluate):
    primitive = Primitive("foreign")
    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(lambda x, **_: x)
    mlir.register_lowering(primitive, mlir.lower_fun(evaluate, multiple_results=False))
    return primitive


def test_a_primitive_defined_in_jax_is_fused():
    spike = primitive_of(lambda x, *, level: (x > level).astype(x.dtype))
    check(lambda v, _: (v + 1, spike.bind(v, level=3)), jnp.arange(5.0), length=4)


def test_any_other_is_refused_by_name():
    circular = primitive_of(lambda x: jax.jit(circular.bind)(x))
    for primitive in (circular, primitive_of(np.sort), primitive_of(jnp.sum)):
        with pytest.raises(ranvier.UnsupportedOperationError, match="`foreign`"):
            ranvier.explain(lambda v, _, p=primitive: (p.bind(v), None), jnp.arange(5.0))
