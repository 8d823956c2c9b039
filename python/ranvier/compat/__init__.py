"""Other libraries' names and classes, built on Ranvier's."""

from ranvier.compat import pararnn_kernels as pararnn_kernels
from ranvier.compat import sparse_base

sparse_base.follow_brainunit()
