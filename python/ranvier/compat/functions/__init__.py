"""The operators as functions of raw arrays."""

from ranvier._matrices.stored.delays import (
    CSRDelayLayout,
    csr_delay_deliver,
    csr_delay_deliver_layout,
)
from ranvier._matrices.stored.plasticity_rules import csr_apply_on_post, csr_apply_on_pre
from ranvier.compat.functions import indices, plasticity, products, synapses
from ranvier.compat.functions.indices import *  # noqa: F403
from ranvier.compat.functions.plasticity import *  # noqa: F403
from ranvier.compat.functions.products import *  # noqa: F403
from ranvier.compat.functions.synapses import *  # noqa: F403

__all__ = [
    "CSRDelayLayout",
    "csr_apply_on_post",
    "csr_apply_on_pre",
    "csr_delay_deliver",
    "csr_delay_deliver_layout",
]
__all__ += indices.__all__
__all__ += plasticity.__all__
__all__ += products.__all__
__all__ += synapses.__all__
