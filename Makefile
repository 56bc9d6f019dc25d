# Each goal creates .venv, installs what it lacks, and builds only what has changed. See docs/building.md.

SHELL := bash
.SHELLFLAGS := -o pipefail -c

PYTHON ?= python3
WERROR ?= ON
JOBS ?= $(shell nproc)
SIMDE ?= $(if $(shell grep -ws avx512_bf16 /proc/cpuinfo || ! grep -ws avx2 /proc/cpuinfo),OFF,ON)

BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
CXX_FILES = $(shell find src ops tests -name '*.cpp' -o -name '*.h')
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: help demo bench install test test-all lint lint-python lint-cpp clean
.NOTPARALLEL:

help: ## List the goals
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-9s %s\n", $$1, $$2 }'

demo: .venv/demo.group install ## Run a language model before and after tegula.accelerate
	$(BIN)/tegula demo $(ARGS)

bench: .venv/bench.group install ## Time each operator beside PyTorch and the machine's limits
	$(BIN)/tegula bench $(ARGS)

install: .venv/install.group ## Build the libraries, and install Tegula in .venv for editing
	@echo "Building in build/cpu; the first time takes a minute or two"
	$(PIP) install --quiet --no-build-isolation --no-deps --editable . \
	  -Cbuild-dir=build/cpu -Ccmake.define.TEGULA_WERROR=$(WERROR) \
	  -Ccmake.define.TEGULA_GEMM_KERNELS=

test: .venv/test.group install kernels-tests kernels-sanitize ## Run the C++ tests, plain and sanitized, and the Python tests
	$(BIN)/pytest $(ARGS)

test-all: test kernels-aarch64 $(if $(filter ON,$(SIMDE)),kernels-simde) ## Also run the slow tests, and emulate other CPUs
	$(BIN)/pytest -m slow $(ARGS)

lint: lint-python lint-cpp ## Check format, types and likely bugs

lint-python: .venv/lint.group
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The last two lines check what only the emulated builds compile.
lint-cpp: .venv/lint.group configure-lint configure-aarch64 configure-simde
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -n 1 -P $(JOBS) $(BIN)/clang-tidy --quiet -p build/lint
	$(BIN)/clang-tidy --quiet -p build/aarch64 tests/kernels/simd_functions.cpp src/core/executor.cpp src/core/isa.cpp
	$(BIN)/clang-tidy --quiet -p build/simde tests/kernels/simd_functions.cpp

clean: ## Remove everything that was built, but keep .venv
	rm -rf build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

# The builds of tests/kernels, each in the folder of its name.
options_tests := -DTEGULA_TORCH=OFF
options_sanitize := $(options_tests) -DTEGULA_SANITIZE=ON
options_simde := $(options_tests) -DTEGULA_EMULATE_AVX512=ON
options_aarch64 := $(options_tests) --toolchain cmake/aarch64.cmake
options_lint := -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

configure-%: .venv/build.group
	$(BIN)/cmake -B build/$* -G Ninja --log-level=WARNING -Wno-deprecated \
	  -DTEGULA_TESTS=ON -DTEGULA_WERROR=$(WERROR) $(options_$*)

kernels-%: configure-%
	$(BIN)/cmake --build build/$* --parallel $(JOBS)
	$(BIN)/ctest --test-dir build/$* --parallel $(JOBS) --progress --output-on-failure --no-tests=error

# A stamp says that one of pyproject.toml's dependency groups is installed. pip reads groups from 25.1 on.
.PRECIOUS: .venv/%.group
.venv/%.group: pyproject.toml | $(BIN)/pip
	$(PIP) install --quiet 'pip>=25.1'
	$(PIP) install --group $* | sed '/^Requirement already satisfied/d'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Tegula needs Python 3.10 or newer; set PYTHON")'
	$(PYTHON) -m venv .venv
