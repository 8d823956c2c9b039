"""Targets' names, and new code under a name in use."""

import jax
import pytest
from cpp_support import INT, constant, finish, start_python, value_of

import ranvier


def by_name(name):
    return lambda: jax.ffi.ffi_call(f"{name}.get", INT)()


@pytest.mark.parametrize("permission", ["replace", "force_rebuild"])
def test_new_code_takes_the_name_and_old_handles_keep_the_old(name, permission):
    # An inline variable is one object across libraries unless the build hides it.
    versions = [constant("n", f"inline volatile int n = {n};") for n in (1, 2)]
    old = ranvier.load_cpp_inline(name, versions[0])
    jitted_handle = jax.jit(lambda: old.get(outs=INT))
    jitted_name = jax.jit(by_name(name))
    compiled = jax.jit(by_name(name)).lower().compile()
    assert by_name(name)() == jitted_handle() == jitted_name() == 1

    new = ranvier.load_cpp_inline(name, versions[1], **{permission: True})
    assert value_of(new) == by_name(name)() == jax.jit(by_name(name))() == jitted_name() == 2
    assert value_of(old) == jitted_handle() == compiled() == 1
    assert old.content_hash != new.content_hash

    ranvier.load_cpp_inline(name, versions[0], replace=True)
    assert (by_name(name)(), value_of(new)) == (1, 2)


def test_the_new_code_may_have_another_signature(name):
    ranvier.load_cpp_inline(name, constant(1))
    compiled = jax.jit(by_name(name)).lower().compile()
    source = "void get(BE::Tensor y, int n) { *y.data_ptr<int>() = n; }"
    ranvier.load_cpp_inline(name, source, ["get"], replace=True)
    assert (jax.ffi.ffi_call(f"{name}.get", INT)(n=9), compiled()) == (9, 1)


def test_a_conflict_changes_no_target_and_a_repeat_is_no_conflict(name):
    ranvier.load_cpp_inline(name, constant(1))
    ranvier.clear_cache()
    ranvier.load_cpp_inline(name, constant(1))
    with pytest.raises(ranvier.KernelRegistrationError, match="replace=True"):
        ranvier.load_cpp_inline(name, constant(2, "// @BE extra\nvoid extra(BE::Tensor y) {}"))
    assert by_name(name)() == 1
    assert f"{name}.extra" not in ranvier.list_registered_targets()


def test_two_names_of_one_function_are_replaced_apart(name):
    one = ranvier.load_cpp_inline(name, constant(1), target_prefix=f"{name}_a")
    two = ranvier.load_cpp_inline(name, constant(2), auto_register=False)
    for _ in range(2):
        ranvier.register_ffi_target(f"{name}_b.get", one, "get", platform="cpu", content_id="x")
    ranvier.register_ffi_target(f"{name}_b.get", two, "get", platform="cpu", content_id="x")
    assert by_name(f"{name}_b")() == 1
    ranvier.register_ffi_target(f"{name}_b.get", two, "get", platform="cpu", replace=True)
    assert (by_name(f"{name}_a")(), by_name(f"{name}_b")()) == (1, 2)
    targets = ranvier.list_registered_targets()
    assert targets == sorted(targets) and f"{name}.get" not in targets
    with pytest.raises(ValueError, match="platform"):
        ranvier.register_ffi_target("other", one, "get", platform="tpu")


def test_a_library_rewritten_at_one_path_is_loaded_anew(name, tmp_path):
    path = tmp_path / "by_hand.so"
    # Handlers from elsewhere have no description; these only have to be told apart.
    for value in (1, 2):
        source = f'extern "C" long be_f(void*) {{ return {value}; }}'
        ranvier.CPPBackend().compile_source(source, path, tmp_path)
        module = ranvier.CompiledModule(path, ["f"])
        assert module.get_handler("f")(None) == value
    with pytest.raises(ranvier.KernelError, match="parameters are unknown"):
        module.f(outs=INT)


@pytest.mark.slow
def test_jaxs_own_disk_cache_keeps_no_old_code(cache, tmp_path):
    code = """
import jax
for value in {}:
    module = ranvier.load_cpp_inline("m", constant(value), replace=True)
    print(jax.jit(lambda: jax.ffi.ffi_call("m.get", INT)())(), value_of(module))
"""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert finish(start_python(code.format((1, 2)), cache, **settings)) == list("1122")
    assert finish(start_python(code.format((3, 1)), cache, **settings)) == list("3311")
    assert any((tmp_path / "jax").iterdir())
