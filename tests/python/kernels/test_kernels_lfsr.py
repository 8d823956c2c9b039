"""The Pallas generators, against their recurrences on Python's integers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier
from ranvier import PallasLFSR88RNG, PallasLFSR113RNG, PallasLFSR128RNG

GENERATORS = [PallasLFSR88RNG, PallasLFSR113RNG, PallasLFSR128RNG]
# Each word's degree k, tap q and step s, for the recurrence x[n + k] = x[n + q] ^ x[n].
TRINOMIALS = {
    PallasLFSR88RNG: [(31, 13, 12), (29, 2, 4), (28, 3, 17)],
    PallasLFSR113RNG: [(31, 6, 18), (29, 2, 2), (28, 13, 7), (25, 3, 13)],
}


def draws(generator, count, draw=lambda g: g.randint()):
    def step(generator, _):
        return generator, draw(generator)

    return np.asarray(jax.lax.scan(step, generator, length=count)[1])


@pytest.mark.parametrize("cls", TRINOMIALS)
def test_stream_follows_the_bit_recurrences(cls):
    generator = cls(123_456_789)
    expected = np.zeros(50, np.uint32)
    for word, (k, q, s) in zip(generator.generate_next_key(), TRINOMIALS[cls], strict=False):
        bits = [int(bit) for bit in f"{int(word):032b}"]
        while len(bits) < 32 + 50 * s:
            bits.append(bits[-k + q] ^ bits[-k])
        expected ^= np.uint32([int("".join(map(str, bits[n * s :][:32])), 2) for n in range(1, 51)])
    np.testing.assert_array_equal(draws(generator, 50), expected)


@pytest.mark.parametrize(
    ("cls", "first"),
    [
        (PallasLFSR88RNG, [6472448, 738219776, 3635611085]),
        (PallasLFSR113RNG, [10492096, 880536, 2434794180]),
        (PallasLFSR128RNG, [3680058564, 1481464536, 2334608807]),
    ],
)
def test_seed_42_repeats_brainevents_stream(cls, first):
    assert draws(cls(42), 3).tolist() == first


@pytest.mark.parametrize("cls", GENERATORS)
def test_every_seed_has_a_live_stream_of_its_own(cls):
    def stream(seed):
        generator = cls(seed)
        return jnp.stack([generator.randint() for _ in range(4)]), generator.key[:3]

    streams, words = jax.jit(jax.vmap(stream))(np.arange(-300, 300))
    assert len(np.unique(streams, axis=0)) == 600
    assert np.all(words)


def test_a_generator_takes_any_leaves_and_names_them():
    named = jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path), PallasLFSR88RNG(1))
    assert named.key == tuple(f".key[{word}]" for word in range(4))


def test_rand_stays_below_one():
    class Saturated(PallasLFSR88RNG):
        def randint(self):
            return jnp.uint32(2**32 - 1)

    assert 0.9999 < Saturated(0).rand() < 1


@pytest.mark.parametrize(
    "cls", [GENERATORS[0], *(pytest.param(c, marks=pytest.mark.slow) for c in GENERATORS[1:])]
)
def test_distributions(cls):
    def draw(g):
        return jnp.array([g.uniform(2, 4), g.normal(1, 3), g.random_integers(-2, 3)])

    count = 40_000
    sample = draws(cls(987_654_321), count, draw)
    deviation = np.sqrt([1 / 3, 9, 35 / 12])
    assert np.all(abs(sample.mean(0) - [3, 1, 0.5]) < 5 * deviation / count**0.5)
    assert np.all(abs(sample.std(0) / deviation - 1) < 5 / (2 * count) ** 0.5)
    assert set(sample[:, 2]) == set(range(-2, 4))


def test_key_is_settable_and_arguments_are_checked():
    generator, other = PallasLFSR113RNG(1), PallasLFSR113RNG(2)
    other.key = generator.key
    assert other.random_integers(0, 2**32 - 1) == generator.randint()
    with pytest.raises(TypeError, match="four uint32"):
        other.key = (1, 2)
    with pytest.raises(ValueError, match="four uint32"):
        other.key = tuple(np.int32([1, 2, 3, 4]))
    with pytest.raises(TypeError, match="integer seeds"):
        PallasLFSR88RNG(0.5)
    with pytest.raises(ValueError, match="low <= high"):
        other.random_integers(3, 2)


def test_setting_reaches_functions_that_are_already_compiled():
    first = jax.jit(lambda: ranvier.PallasLFSRRNG(42).randint())
    assert first() == 6472448
    try:
        ranvier.config.set_lfsr_algorithm("lfsr113")
        assert ranvier.config.get_lfsr_algorithm() == "lfsr113"
        assert first() == 10492096
    finally:
        ranvier.config.set_lfsr_algorithm("lfsr88")
    with pytest.raises(ValueError, match="lfsr88, lfsr113, lfsr128"):
        ranvier.config.set_lfsr_algorithm("lfsr1")
