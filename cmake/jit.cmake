# The compiler of users' kernels.
