"""brainevent's `*_p` objects: the built-in operators, as entries of the kernel registry."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from ranvier._matrices.stored.delays import csr_delay_deliver
from ranvier._runtime.arguments import is_traced
from ranvier._runtime.errors import ShapeError
from ranvier.compat import primitive_inputs
from ranvier.compat.builtin_kernel import BuiltinKernel
from ranvier.compat.functions import generated, plasticity, products, synapses

_CSR = "weights indices indptr"
_COO = "weights row col"
_FCN = "weights indices"
_LIST = "packed active_ids n_active"
_PRE = "pre_spike post_trace"
_POST = "pre_trace post_spike"
_RING = "ring events data indices indptr delays"

# The function, its tags, and the inputs of `call`.
_STORED = (
    ("csrmv", "csr float", f"{_CSR} vector"),
    ("csrmm", "csr float", f"{_CSR} B"),
    ("binary_csrmv", "csr binary", f"{_CSR} vector"),
    ("binary_csrmm", "csr binary", f"{_CSR} B"),
    ("binary_csrmv_indexed", "csr binary indexed", f"{_CSR} perm vector"),
    ("binary_csrmm_indexed", "csr binary indexed", f"{_CSR} perm B"),
    ("csrmv_dt2t", "csr float", "y w indices indptr"),
    ("csrmm_dt2t", "csr float", "y w indices indptr"),
    ("csrmv_yw2y", "csr float", "y w indices indptr"),
    ("csr_slice_rows", "csr slice", "data indices indptr row_indices"),
    ("csr_delay_deliver", "csr delay", f"{_RING} t"),
    ("csr_delay_deliver_layout", "csr delay", f"{_RING} delay_ptr t"),
    ("update_csr_on_binary_pre", "csr plasticity", f"weight indices indptr {_PRE}"),
    (
        "update_csr_on_binary_post",
        "csr plasticity",
        f"weight indices indptr weight_indices {_POST}",
    ),
    ("coomv", "coo float", f"{_COO} v"),
    ("coomm", "coo float", f"{_COO} B"),
    ("binary_coomv", "coo binary", f"{_COO} v"),
    ("binary_coomm", "coo binary", f"{_COO} B"),
    ("update_coo_on_binary_pre", "coo plasticity", f"weight pre_ids post_ids {_PRE}"),
    ("update_coo_on_binary_post", "coo plasticity", f"weight pre_ids post_ids {_POST}"),
    ("binary_densemv", "dense binary", "weights spikes"),
    ("binary_densemm", "dense binary", "weights spikes"),
    ("update_dense_on_binary_pre", "dense plasticity", f"weight {_PRE}"),
    ("update_dense_on_binary_post", "dense plasticity", f"weight {_POST}"),
    ("binary_fcnmv", "fcn binary", f"{_FCN} spikes"),
    ("binary_fcnmm", "fcn binary", f"{_FCN} matrix"),
    ("bitpack_binary_fcnmv", "fcn binary bitpack", f"{_FCN} packed spikes"),
    ("bitpack_binary_fcnmm", "fcn binary bitpack", f"{_FCN} packed matrix"),
    ("compact_binary_fcnmv", "fcn binary bitpack compact", f"{_FCN} {_LIST} spikes"),
    ("compact_binary_fcnmm", "fcn binary bitpack compact", f"{_FCN} {_LIST} matrix"),
    ("fcn_plasticity_row", "fcn plasticity", "data indices spike trace"),
)

_FAMILIES = (
    ("jits", "jit_scalar", "weight"),
    ("jitu", "jit_uniform", "w_low w_high"),
    ("jitn", "jit_normal", "w_loc w_scale"),
)

# The registry's names that are not the function's, or "float_" and the function's.
_NAMES = {
    "binary_fcnmv": "ell_binary_matvec",
    "binary_jitnmm": "binary_jitc_mm_normal",
    "binary_jitnmv": "event_jitc_mv_normal",
    "jits": "float_jitc_homo_matrix",
    "update_coo_on_binary_post": "coo_on_post",
    "update_coo_on_binary_pre": "coo_on_pre",
    "update_csr_on_binary_post": "csr2csc_on_post",
    "update_csr_on_binary_pre": "binary_csr_plast",
    "update_dense_on_binary_post": "dense_on_post",
    "update_dense_on_binary_pre": "dense_on_pre",
}


def _rows() -> Iterator[tuple[str, str, str]]:
    yield from _STORED
    for family, tag, parameters in _FAMILIES:
        yield family, f"{tag} float", f"{parameters} clen seed"
        for form, operand in (("mv", "vector"), ("mm", "B")):
            inputs = f"{parameters} clen {operand} seed"
            yield family + form, f"{tag} float", inputs
            yield f"binary_{family}{form}", f"{tag} binary", inputs


def _probability(clen: Any) -> Any:
    """brainevent's form of a probability: 2 / length, times a share of 2**24 if there is one."""
    xp = jnp if is_traced(clen) else np
    values = xp.ravel(xp.asarray(clen))
    if values.size not in (1, 2):
        raise ShapeError(f"clen has {values.size} values; expected [length] or [length, share].")
    prob = xp.where(values[0] == 0, 0, 2 / xp.maximum(values[0], 2))
    if values.size == 2:
        prob = prob * xp.minimum(values[1].astype(np.uint32), 2**24) / 2**24
    return xp.where(values[0] < 0, np.nan, prob)


def _of_length(function: Callable[..., Any], position: int, *ins: Any, **keywords: Any) -> Any:
    return function(*ins[:position], _probability(ins[position]), *ins[position + 1 :], **keywords)


def _deliver_sorted(*ins: Any, **keywords: Any) -> Any:
    """The sorted arrays are a CSR matrix too, so `delay_ptr`, second from last, is dropped."""
    return csr_delay_deliver(*ins[:-2], *ins[-1:], **keywords)


def _update_rows(data: Any, indices: Any, spike: Any, trace: Any, **keywords: Any) -> Any:
    return plasticity.update_fixed_post_conn_on_binary_pre(
        data, indices, spike, trace, shape=(len(indices), len(trace)), **keywords
    )


_FUNCTIONS = {
    **vars(generated),
    **vars(plasticity),
    **vars(products),
    **vars(synapses),
    "csr_delay_deliver": csr_delay_deliver,
    "csr_delay_deliver_layout": _deliver_sorted,
    "fcn_plasticity_row": _update_rows,
}


def _define(name: str, tags: list[str], inputs: list[str]) -> BuiltinKernel:
    function = _FUNCTIONS[name]
    if "clen" in inputs:
        function = functools.partial(_of_length, function, inputs.index("clen"))
    listed = _NAMES.get(name, f"float_{name}" if name.startswith("jit") else name)
    doc = f"The operator {name}, for the registry: `call({', '.join(inputs)}, **keywords)`."
    kernel = BuiltinKernel(listed, function, inputs, doc)
    kernel.def_tags(*tags)
    kernel.def_benchmark_data(functools.partial(primitive_inputs.configs, name, tags, inputs))
    return kernel


_KERNELS = {f"{name}_p": _define(name, tags.split(), ins.split()) for name, tags, ins in _rows()}
globals().update(_KERNELS)
__all__ = list(_KERNELS)
