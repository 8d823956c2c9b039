"""Ranvier's exceptions and warnings."""

__all__ = [
    "BenchmarkDataFnNotProvidedError",
    "BrainEventError",
    "CUDANotInstalledError",
    "CompilationError",
    "GpuArchDetectionError",
    "HeaderNotFoundError",
    "HostCompilerIncompatibleError",
    "HostCompilerNotFoundError",
    "KernelCompilationError",
    "KernelError",
    "KernelExecutionError",
    "KernelFallbackExhaustedError",
    "KernelLoadError",
    "KernelNotAvailableError",
    "KernelRegistrationError",
    "KernelToolchainError",
    "MathError",
    "NvccNotFoundError",
    "PerformanceWarning",
    "UnsupportedArchError",
    "UnsupportedOperationError",
]


class BrainEventError(Exception):
    """Base of Ranvier's own exceptions. It has the name that brainevent's users catch."""


class MathError(BrainEventError):
    """An operation that is undefined for its operands' shapes."""


class UnsupportedOperationError(BrainEventError):
    """An operation that this kind of matrix does not have, or that a loop cannot fuse."""


class BenchmarkDataFnNotProvidedError(BrainEventError):
    """A kernel was benchmarked before `def_benchmark_data` gave it inputs."""


class KernelError(BrainEventError):
    """Base of the failures to build, load, choose or run a kernel."""


class KernelNotAvailableError(KernelError):
    """A backend cannot run here: its package or its device is missing."""


class KernelFallbackExhaustedError(KernelError):
    """No backend can run the operation, or the one that was asked for does not exist."""


class KernelExecutionError(KernelError):
    """A kernel failed while it ran."""


class KernelRegistrationError(KernelError):
    """A target's name is taken by other code."""


class KernelLoadError(KernelError):
    """A compiled library cannot be loaded."""


class CUDANotInstalledError(KernelError):
    """The CUDA driver or a CUDA library is missing."""


class KernelCompilationError(KernelError):
    """A kernel could not be generated or compiled."""


class _ToolReport(Exception):
    """Keeps what a tool was asked and what it answered, and shows both after the message."""

    def __init__(
        self, message: str, *, compiler_output: str = "", command: str = "", stage: str = ""
    ) -> None:
        super().__init__(message)
        self.compiler_output = compiler_output
        self.command = command
        self.stage = stage

    def __str__(self) -> str:
        parts = [str(self.args[0])]
        if self.compiler_output:
            parts.append(f"Compiler output:\n{self.compiler_output.rstrip()}")
        if self.command:
            parts.append(f"Command:\n{self.command}")
        return "\n\n".join(parts)


class CompilationError(_ToolReport, KernelCompilationError):
    """The compiler or linker refused the source."""

    def __init__(
        self, message: str, compiler_output: str = "", command: str = "", stage: str = "compile"
    ) -> None:
        super().__init__(message, compiler_output=compiler_output, command=command, stage=stage)


class HostCompilerIncompatibleError(CompilationError):
    """nvcc does not support the host compiler's version."""


class KernelToolchainError(KernelError):
    """Base of the failures to find a usable compiler."""


class NvccNotFoundError(KernelToolchainError):
    """No nvcc was found."""


class HostCompilerNotFoundError(KernelToolchainError):
    """No C++ compiler was found."""


class HeaderNotFoundError(KernelToolchainError):
    """Headers that a build needs are missing."""


class GpuArchDetectionError(KernelToolchainError):
    """No GPU architecture was given, and none could be read from a device."""


class UnsupportedArchError(_ToolReport, KernelToolchainError):
    """The compiler cannot build for the GPU architecture."""


class PerformanceWarning(UserWarning):
    """A slower path was taken. The message says which, why, and how to avoid it."""


class ShapeError(MathError, ValueError, AssertionError):
    """An argument of the wrong shape, as any of the three that brainevent raises."""


class DTypeError(TypeError, ValueError, AssertionError):
    """An argument of the wrong element type, as any of the three that brainevent raises."""


class UsageError(Exception):
    """A mistake in the arguments of the `ranvier` command, which prints it without a traceback."""
