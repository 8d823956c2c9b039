"""Settings that hold for the whole process."""

from ranvier._custom.settings import *
from ranvier._jit.settings import *
