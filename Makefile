# Every target does its own set-up: a virtual environment in $(VENV) and builds under build/.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)/python
CONFIGURE := cmake -G Ninja --log-level=WARNING -DRANVIER_TESTS=ON
CXX_FILES = $(shell find include src tests examples -type f \
	\( -name '*.h' -o -name '*.cc' -o -name '*.cu' \) 2>/dev/null)
TIDY_FILES ?= $(filter %.cc,$(CXX_FILES))

.PHONY: build demo test lint format test-cpp test-sanitized test-python clean

$(VENV)/.%: requirements/%.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r $<
	touch $@

build/release/build.ninja: | $(VENV)/.build
	$(CONFIGURE) -B build/release -DRANVIER_JAX=ON -DPython_EXECUTABLE=$(BIN)/python \
		-DCMAKE_EXPORT_COMPILE_COMMANDS=ON

build/sanitized/build.ninja: | $(VENV)/.build
	$(CONFIGURE) -B build/sanitized -DRANVIER_SANITIZE=ON

build: build/release/build.ninja
	cmake --build build/release -j $(JOBS) --target ranvier_jax
	cmake --install build/release --component python --prefix python/ranvier/_engine >/dev/null

demo: build
	python -m ranvier demo coba $(ARGS)

test: lint test-cpp test-sanitized test-python

lint: $(VENV)/.test build
	ruff check .
	ruff format --check .
	mypy
	clang-format --dry-run --Werror $(CXX_FILES)
	printf '%s\n' $(TIDY_FILES) | xargs -P $(JOBS) -n 1 clang-tidy -p build/release --quiet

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

test-python: $(VENV)/.test build
	python -m pytest -q -n $(JOBS) -m 'not slow and not gpu'

clean:
	rm -rf build dist python/ranvier/_engine
