"""Small random generators for Pallas kernels: a few shifts and XORs of four 32-bit words.

Each word is a Tausworthe generator, and a draw is the XOR of the words. "88" and "113" are
L'Ecuyer's combinations, with periods near 2**88 and 2**113.
"""

import functools
import operator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._runtime import settings

Key = tuple[jax.Array, ...]

_WORD = 1 << 32
_BELOW_ONE = 1 - 2.0**-24
# Arbitrary, distinct, and with high bits set.
_SPARE_WORDS = (0x9E3779B9, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F)


class _Component(NamedTuple):
    """`word -> ((word & mask) << advance) ^ (((word << tap) ^ word) >> drop)`."""

    tap: int
    drop: int
    advance: int
    least: int  # The mask keeps the bits from this value up. Below it the word decays to zero.

    def step(self, word: jax.Array) -> jax.Array:
        kept = word & np.uint32(_WORD - self.least)
        return (kept << self.advance) ^ (((word << self.tap) ^ word) >> self.drop)


def _as_word(value: Any) -> jax.Array:
    """An integer modulo 2**32."""
    if isinstance(value, int | np.integer):
        return jnp.asarray(np.uint32(int(value) % _WORD))
    if not jnp.issubdtype(jnp.result_type(value), jnp.integer):
        raise TypeError(f"An LFSR generator takes integer seeds and bounds, got {value!r}.")
    return jnp.asarray(value).astype(jnp.uint32)


class LFSRGenerator:
    """A mutable pytree: each draw advances `key`. Carry the generator through JAX's loops."""

    _components: ClassVar[tuple[_Component, ...]]
    _key: Key

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys_class(cls)

    def __init__(self, seed: Any) -> None:
        self._key = self.generate_key(seed)

    def tree_flatten(self) -> tuple[tuple[Key], tuple[()]]:
        return (self._key,), ()

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Key]], tuple[()]]:
        return [(jax.tree_util.GetAttrKey("key"), self._key)], ()

    @classmethod
    def tree_unflatten(cls, aux_data: Any, children: tuple[Key]) -> Self:
        generator = object.__new__(cls)
        (generator._key,) = children
        return generator

    @property
    def key(self) -> Key:
        """The state: four uint32 scalars."""
        return self._key

    @key.setter
    def key(self, words: Key) -> None:
        expected = f"The key of an LFSR generator is four uint32 scalars, got {words!r}."
        is_four = isinstance(words, tuple | list) and len(words) == 4
        if not is_four or not all(hasattr(word, "dtype") for word in words):
            raise TypeError(expected)
        if any(word.dtype != np.uint32 for word in words):
            raise ValueError(f"{expected} Convert them with jnp.uint32.")
        self._key = tuple(map(jnp.asarray, words))

    def _first_words(self, seed: jax.Array) -> list[jax.Array]:
        # The recurrence ignores each word's low bits, so an odd seed needs a mark in high ones.
        words = [seed + np.uint32(component.least) for component in self._components]
        mark = seed & 1
        words[1:] = (w ^ mark * np.uint32(s) for w, s in zip(words[1:], _SPARE_WORDS, strict=False))
        return words

    def generate_key(self, seed: Any) -> Key:
        """The first key of an integer seed, taken modulo 2**32. Each seed has its own stream."""
        word = _as_word(seed)
        words = [
            jnp.where(first < component.least, np.uint32(spare), first)
            for first, component, spare in zip(
                self._first_words(word), self._components, _SPARE_WORDS, strict=False
            )
        ]
        return (*words, *[jnp.zeros_like(word)] * (4 - len(words)))

    def generate_next_key(self) -> Key:
        """Advances the state by one step, and returns it."""
        stepped = tuple(map(_Component.step, self._components, self._key))
        self._key = (*stepped, *self._key[len(stepped) :])
        return self._key

    def randint(self) -> jax.Array:
        """A uniform uint32."""
        return functools.reduce(operator.xor, self.generate_next_key()[: len(self._components)])

    def rand(self) -> jax.Array:
        """A uniform number in [0, 1), of JAX's default float type."""
        value = self.randint().astype(float) * 2.0**-32
        return jnp.minimum(value, _BELOW_ONE) if value.dtype == jnp.float32 else value

    def randn(self, epsilon: float = 1e-10) -> jax.Array:
        """A standard normal number, by Box-Muller. `epsilon` bounds the logarithm's argument."""
        radius = jnp.sqrt(-2 * jnp.log(jnp.maximum(self.rand(), epsilon)))
        return radius * jnp.sin(2 * np.pi * self.rand())

    def uniform(self, low: Any, high: Any) -> jax.Array:
        """A uniform number from `low` to `high`."""
        return low + (high - low) * self.rand()

    def normal(self, mu: Any, sigma: Any, epsilon: float = 1e-10) -> jax.Array:
        """A normal number of mean `mu` and standard deviation `sigma`."""
        return mu + sigma * self.randn(epsilon)

    def random_integers(self, low: Any, high: Any) -> jax.Array:
        """An integer from `low` to `high` inclusive: an int32, or a uint32 if `high` needs one.

        It is a draw modulo the range, so its bias is at most the range over 2**32.
        """
        known = isinstance(high, int | np.integer)
        unsigned = high >= _WORD // 2 if known else jnp.result_type(high) == jnp.uint32
        if known and isinstance(low, int | np.integer):
            least = 0 if unsigned else -_WORD // 2
            if not least <= int(low) <= int(high) < _WORD:
                raise ValueError(
                    "random_integers: expected low <= high, both int32 or both uint32, got "
                    f"{low} and {high}."
                )
        first, draw = _as_word(low), self.randint()
        count = _as_word(high) - first + 1  # Zero stands for all 2**32 values.
        count, draw = jnp.broadcast_arrays(count, draw)  # Mosaic GPU does not do it for `where`.
        value = first + jnp.where(count == 0, draw, draw % jnp.maximum(count, 1))
        return value if unsigned else value.astype(jnp.int32)


class PallasLFSR88RNG(LFSRGenerator):
    """L'Ecuyer's three-word generator. The key's fourth word is unused."""

    _components = (_Component(13, 19, 12, 2), _Component(2, 25, 4, 8), _Component(3, 11, 17, 16))


class PallasLFSR113RNG(LFSRGenerator):
    """L'Ecuyer's four-word generator."""

    _components = (
        _Component(6, 13, 18, 2),
        _Component(2, 27, 2, 8),
        _Component(13, 21, 7, 16),
        _Component(3, 12, 13, 128),
    )


class PallasLFSR128RNG(LFSRGenerator):
    """A four-word variant that repeats brainevent's streams. Its period is not established."""

    _components = (
        _Component(7, 9, 15, 2),
        _Component(5, 23, 6, 16),
        _Component(11, 17, 8, 128),
        _Component(13, 7, 10, 32),
    )

    def _first_words(self, seed: jax.Array) -> list[jax.Array]:
        word = np.uint32
        return [
            seed + word(123),
            seed ^ word(0xFEDC7890),
            (seed << 3) + word(0x1A2B3C4D),
            ~(seed + word(0x5F6E7D8C)),
        ]


def get_pallas_lfsr_rng_class() -> type[LFSRGenerator]:
    """The generator that `config.set_lfsr_algorithm` chose."""
    classes = {"lfsr88": PallasLFSR88RNG, "lfsr113": PallasLFSR113RNG, "lfsr128": PallasLFSR128RNG}
    return classes[settings.get_lfsr_algorithm()]


def PallasLFSRRNG(seed: Any) -> LFSRGenerator:
    """A generator of the class that `config.set_lfsr_algorithm` chose."""
    return get_pallas_lfsr_rng_class()(seed)
