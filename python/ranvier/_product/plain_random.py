"""The random numbers of include/ranvier/core/random.h in plain JAX, with 32-bit types only."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

U32 = np.uint32

# fmt: off
_LOG_TERMS = np.array([
    2147483647, 3098156058, 1548733343, 1028078062, 745502518, 517328288, 291481403, 108696765,
    19058266,
], U32)
_NORMAL_TERMS = np.array([
    [362113927, 422263428, 110247623, 73246244, 30722098, 7573972],
    [617589121, 325906943, 112150754, 63691767, 28419299, 6446536],
    [823624696, 272746897, 104771942, 58343271, 26231599, 5948948],
    [1000046556, 238291997, 97097132, 54079285, 24390123, 5537835],
    [1156352671, 213798963, 90368800, 50526108, 22842131, 5191974],
    [1297917114, 195309204, 84636661, 47521563, 21527356, 4897693],
    [1428112848, 180749200, 79750831, 44950939, 20398029, 4644455],
    [1549213447, 168919136, 75552397, 42727123, 19417457, 4424194],
    [1662833675, 159072445, 71908892, 40783476, 18557532, 4230731],
    [1770167199, 150718082, 68716025, 39068764, 17796595, 4059297],
    [1872124761, 143518611, 65892696, 37543263, 17117793, 3906176],
    [1969419289, 137233773, 63375665, 36175854, 16507874, 3768440],
    [2062620831, 131687406, 61115205, 34941880, 15956294, 3643755],
    [2152193399, 126747115, 59071804, 33821590, 15454573, 3530239],
    [2238520485, 122311284, 57213731, 32798990, 14995819, 3426362],
    [2321923230, 118300489, 55515230, 31860993, 14574372, 3330864],
    [2402673653, 114651658, 53955186, 30996796, 14185544, 3242700],
    [2481004502, 111314005, 52516126, 30197393, 13825417, 3160996],
    [2557116709, 108246128, 51183465, 29455222, 13490691, 3085013],
    [2631185124, 105413897, 49944927, 28763883, 13178564, 3014126],
    [2703362995, 102788904, 48790106, 28117920, 12886644, 2947798],
    [2773785507, 100347282, 47710115, 27512651, 12612875, 2885568],
    [2842572611, 98068826, 46697320, 26944038, 12355477, 2827037],
    [2909831310, 95936294, 45745124, 26408575, 12112904, 2771858],
    [2975657527, 93934880, 44847790, 25903203, 11883803, 2719726],
    [3040137634, 92051789, 44000308, 25425239, 11666987, 2670375],
    [3103349732, 90275897, 43198279, 24972322, 11461410, 2623568],
    [3165364707, 88597485, 42437826, 24542363, 11266144, 2579097],
    [3226247129, 87008018, 41715514, 24133507, 11080364, 2536776],
    [3286056009, 85499966, 41028290, 23744100, 10903334, 2496439],
    [3344845442, 84066659, 40373430, 23372663, 10734396, 2457937],
    [3402665160, 82702165, 39748494, 23017868, 10572957, 2421136],
], U32)
# fmt: on


def mul_high(a: jax.Array, b: jax.Array | np.uint32) -> jax.Array:
    """The upper half of the 64-bit product, from 16-bit pieces."""
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    middle = a_high * b_low + ((a_low * b_low) >> 16)
    other = a_low * b_high + (middle & 0xFFFF)
    return a_high * b_high + (middle >> 16) + (other >> 16)


def philox(seed: jax.Array, counter: jax.Array) -> jax.Array:
    """Philox4x32-10. The four words of `counter`, and of the result, lie along the first axis."""
    factor0, factor1 = U32(0xD2511F53), U32(0xCD9E8D57)

    def step(x: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        first = mul_high(x[2], factor1) ^ x[1] ^ key[0]
        third = mul_high(x[0], factor0) ^ x[3] ^ key[1]
        return jnp.stack([first, x[2] * factor1, third, x[0] * factor0]), None

    keys = seed + np.arange(10, dtype=U32)[:, None] * np.array([0x9E3779B9, 0xBB67AE85], U32)
    # Under shard_map, the carry must vary along the same mesh axes as the seed from the start.
    return lax.scan(step, counter | (seed[0] & 0), keys)[0]


def _by_octave(word: jax.Array) -> tuple[jax.Array, jax.Array]:
    octave = lax.clz(word)
    return octave, (word << octave) << 1


def _alternating_sum(terms: jax.Array, fraction: jax.Array) -> jax.Array:
    def step(total: jax.Array, term: jax.Array) -> tuple[jax.Array, None]:
        return term - mul_high(total, fraction), None

    return lax.scan(step, fraction & 0, terms, reverse=True)[0]


def minus_log2(word: jax.Array) -> jax.Array:
    """-log2(word / 2**32), in units of 2**-27."""
    octave, fraction = _by_octave(word)
    return (octave << 27) + (_alternating_sum(jnp.asarray(_LOG_TERMS), fraction) >> 4)


def uniform_draw(word: jax.Array) -> jax.Array:
    return (word >> 8).astype(jnp.float32) * np.float32(2.0**-24)


def normal_draw(word: jax.Array) -> jax.Array:
    octave, fraction = _by_octave((word << 1) | 1)
    size = (_alternating_sum(jnp.asarray(_NORMAL_TERMS.T)[:, octave], fraction) >> 8) | 1
    draw = size.astype(jnp.float32) * np.float32(2.0**-21)
    return jnp.where(word >> 31 != 0, -draw, draw)
