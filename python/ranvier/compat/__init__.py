"""Other libraries' names, as thin forwards."""

from ranvier.compat import pararnn_kernels as pararnn_kernels
from ranvier.compat import primitives, sparse_base
from ranvier.compat.alias import alias_as_brainevent
from ranvier.compat.custom_op import XLACustomOp
from ranvier.compat.hybrid import HybridConfig, get_hybrid_config, init_csr_config
from ranvier.compat.primitives import *  # noqa: F403
from ranvier.compat.tcsr import TCSR

__all__ = [
    "TCSR",
    "HybridConfig",
    "XLACustomOp",
    "alias_as_brainevent",
    "get_hybrid_config",
    "init_csr_config",
]
__all__ += primitives.__all__

sparse_base.follow_brainunit()
