"""ranvier.layout on several devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sharding_support import assert_equal, collectives, mesh_of, on_four_devices

from ranvier import PerformanceWarning, layout

X = np.arange(48, dtype=np.float32).reshape(8, 6) % 5
SHARED = np.float32([[1, 2, 3]])


def loss(x, shared):
    """Each row of `x` is a trial."""
    joined = layout.concat(
        [layout.pad(x, ((0, 0), (7, 1)), "reflect"), layout.repeat(shared, (len(x), 1))], 1
    )
    written = layout.write_slice(joined, layout.fill((len(x), 2), shared[0, 0]), (0, 1))
    return (layout.permute(layout.roll(written, 1, 1)) ** 2 * jnp.arange(17)[:, None]).sum()


@on_four_devices
def test_gradients_under_shard_map_equal_one_devices():
    total = jax.shard_map(
        lambda *args: jax.lax.psum(loss(*args), "x"),
        mesh=mesh_of(4),
        in_specs=(jax.P("x"), jax.P()),
        out_specs=jax.P(),
    )
    got, want = (jax.jit(jax.value_and_grad(f, (0, 1)))(X, SHARED) for f in (total, loss))
    assert_equal(got, want)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@on_four_devices
def test_an_axis_that_is_left_alone_stays_sharded(kind):
    x = jax.device_put(X, jax.NamedSharding(mesh_of(4, kind), jax.P("x")))
    run = jax.jit(lambda x: layout.permute(layout.pad(x, ((0, 0), (1, 2)), "edge")))
    assert collectives(run.lower(x).compile()) == []
    assert_equal(run(x), np.pad(X, ((0, 0), (1, 2)), "edge").T)
    with pytest.warns(PerformanceWarning, match="layout.flip gathers"):
        assert_equal(layout.flip(x, 0), X[::-1])
