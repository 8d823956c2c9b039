"""Settings that hold for the whole process."""

from ranvier._kernels.cpp.settings import *
from ranvier._runtime.settings import *
