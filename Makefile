# Every target does its own set-up: virtual environments in .venv*, and builds under build/.
PYTHON ?= python3
VENV ?= .venv
# The newest JAX, and the peers that Ranvier is compared with, need Python 3.12 or later.
NEWEST_VENV ?= .venv-newest
NEWEST_PYTHON ?= $(shell $(PYTHON) tools/newest_python.py)
NO_NEWEST_PYTHON := The newest JAX needs Python 3.12 or later: install one, or set NEWEST_PYTHON
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := $(abspath $(VENV))/bin
NEWEST := $(abspath $(NEWEST_VENV))/bin/python
export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)/python
# Bytecode is cached at first import. Compiling every installed module takes a minute longer.
unexport PYTHONDONTWRITEBYTECODE
CCACHE ?= $(shell command -v ccache)
CONFIGURE := cmake -G Ninja --log-level=WARNING -DRANVIER_TESTS=ON \
	-DCMAKE_CXX_COMPILER_LAUNCHER=$(CCACHE)
PYTEST := -m pytest -q -n $(JOBS) --dist worksteal
CXX_FILES = $(shell find include src tests examples benchmarks -type f \
	\( -name '*.h' -o -name '*.cc' -o -name '*.cu' \) 2>/dev/null)
TIDY_FILES ?= $(filter %.cc,$(CXX_FILES))

.PHONY: build demo test test-all bench gpu-check wheel docs lint format clean \
	test-cpp test-example test-python test-brainevent test-models \
	test-sanitized test-slow test-newest test-peers test-install
# Each step uses all cores itself.
.NOTPARALLEL:

$(VENV)/.%: requirements/%.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile -r requirements/build.txt -r $<
	touch $@

$(NEWEST):
	$(or $(NEWEST_PYTHON),$(error $(NO_NEWEST_PYTHON))) -m venv $(NEWEST_VENV)

$(NEWEST_VENV)/.%: requirements/%.txt requirements/peers.txt | $(NEWEST)
	$(NEWEST) -m pip install --quiet --no-compile --upgrade -r $<
	touch $@

build/release/build.ninja: | $(VENV)/.build
	$(CONFIGURE) -B build/release -DRANVIER_JAX=ON -DPython_EXECUTABLE=$(BIN)/python \
		-DCMAKE_EXPORT_COMPILE_COMMANDS=ON

build/sanitized/build.ninja: | $(VENV)/.build
	$(CONFIGURE) -B build/sanitized -DRANVIER_SANITIZE=ON

build: $(VENV)/.build build/release/build.ninja
	cmake --build build/release -j $(JOBS) --target ranvier_jax
	cmake --install build/release --component python --prefix python/ranvier/_engine >/dev/null

demo: build
	python -m ranvier demo coba $(ARGS)

bench: build $(NEWEST_VENV)/.newest
	$(NEWEST) -m benchmarks $(ARGS)

# Builds and installs nothing, so that it runs with no network.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(ARGS)

wheel: $(VENV)/.build
	python -m pip wheel --quiet --no-deps -w dist .

docs: $(VENV)/.docs $(VENV)/.test build
	JAX_PLATFORMS=cpu NO_MKDOCS_2_WARNING=1 mkdocs build

test: test-cpp test-example test-python

test-all: lint docs test test-sanitized test-slow test-newest test-peers test-install

lint: $(VENV)/.test build
	ruff check .
	ruff format --check .
	lint-imports --no-cache
	python tools/check_layers.py
	@clang-format --dry-run --Werror $(CXX_FILES)
	@{ echo mypy; printf 'clang-tidy -p build/release --quiet %s\n' $(TIDY_FILES); } | \
		xargs -P $(JOBS) -L 1 env

format: $(VENV)/.test
	ruff check --quiet --fix-only .
	ruff format --quiet .
	clang-format -i $(CXX_FILES)

test-cpp: $(VENV)/.test build/release/build.ninja
	cmake --build build/release -j $(JOBS)
	ctest --test-dir build/release -j $(JOBS) --output-on-failure

test-sanitized: $(VENV)/.test build/sanitized/build.ninja
	cmake --build build/sanitized -j $(JOBS)
	ctest --test-dir build/sanitized -j $(JOBS) --output-on-failure

# The C++ example, against the installed CMake package.
test-example: build
	cmake --install build/release --component cpp --prefix build/prefix >/dev/null
	cmake -G Ninja --log-level=WARNING -S examples/coba_cpp -B build/coba \
		-DCMAKE_PREFIX_PATH=$(CURDIR)/build/prefix
	cmake --build build/coba
	build/coba/coba

test-python test-models test-slow test-newest test-peers: export JAX_PLATFORMS := cpu

# Much of this suite's time is XLA compiling small programs. `test-newest` runs it fully optimised.
test-python: export XLA_FLAGS += --xla_backend_optimization_level=0 \
	--xla_llvm_disable_expensive_passes=true --xla_cpu_use_fusion_emitters=false \
	--xla_cpu_parallel_codegen_split_count=1
test-python: $(VENV)/.test build
	python $(PYTEST) -m 'not slow and not gpu'

# brainstate and BrainPy networks on Ranvier and on brainevent itself, where a Python allows it.
test-brainevent:
	@if test -x $(NEWEST) || test -n "$(NEWEST_PYTHON)"; then $(MAKE) --no-print-directory test-models; \
	else echo "Skipped the comparison with brainevent. $(NO_NEWEST_PYTHON)."; fi

test-models: $(NEWEST_VENV)/.peers build
	$(NEWEST) -m pip list 2>/dev/null | grep -E '^(jax|brainevent|brainstate|brainpy) '
	$(NEWEST) -m pytest -q tests/python/dropin/test_dropin_models.py

test-slow: $(VENV)/.test $(VENV)/.heavy build
	python $(PYTEST) -m 'slow and not gpu' --ignore tests/python/dropin

test-newest: $(NEWEST_VENV)/.newest build
	$(NEWEST) $(PYTEST) -m 'not slow and not gpu' --ignore tests/python/dropin
	$(NEWEST) $(PYTEST) -m 'not gpu' tests/python/dropin tests/python/operators/test_pytrees.py \
		tests/python/sharding/test_sharded_steps.py::test_orbax_saves_and_restores

# The tests that brainevent, brainstate and BrainPy ship, under the alias.
test-peers: $(NEWEST_VENV)/.newest build
	$(NEWEST) tests/peers/peer_tests.py -q -n $(JOBS) --dist loadfile

test-install: $(VENV)/.test $(NEWEST_VENV)/.newest
	python tools/check_install.py $(BIN)/python $(NEWEST)

clean:
	rm -rf build dist python/ranvier/_engine
