# Each goal creates .venv, installs what it lacks, and builds only what has changed. See docs/building.md.

SHELL := bash
.SHELLFLAGS := -o pipefail -c

PYTHON ?= python3
SOC ?= cpu
WERROR ?= ON
NVCC := $(shell command -v nvcc)
JOBS ?= $(shell nproc)
SIMDE ?= $(if $(shell grep -ws avx512_bf16 /proc/cpuinfo || ! grep -ws avx2 /proc/cpuinfo),OFF,ON)

BIN := .venv/bin
BUILD := build/$(shell tr A-Z a-z <<<'$(SOC)')
PIP := $(BIN)/python -m pip --disable-pip-version-check
# A file's tests share what they build, so they stay in one process.
PYTEST := $(BIN)/pytest --numprocesses=$(JOBS) --maxprocesses=4 --dist=loadfile
CXX_FILES = $(shell find src ops tests examples -name '*.cpp' -o -name '*.h' -o -name '*.hpp' -o -name '*.cu' -o -name '*.cuh')
ASCEND_FILES = $(filter tests/ascend/%.cpp,$(CXX_FILES))
OWN_KERNELS = $(wildcard ops/*/*/ascend*.cpp examples/*/ops/*/*/ascend*.cpp src/gemm/ascend/*.cpp) src/npu/triton/kernel.h
CHIP_FILES = $(wildcard src/torch/npu_*.cpp)
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Left alone, pip's builds take g++ and CMake's c++. ccache would hold those for two compilers, and share nothing.
ifeq ($(origin CXX),default)
  CXX := $(if $(shell command -v g++),g++,c++)
endif
export CXX

.PHONY: help demo bench install dist emulator test test-all test-cuda test-wheel lint lint-python lint-cpp lint-ascend lint-cuda clean
.NOTPARALLEL:

help: ## List the goals
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-10s %s\n", $$1, $$2 }'

demo: .venv/demo.group install ## Run a language model before and after tegula.accelerate
	$(BIN)/tegula demo $(ARGS)

bench: .venv/bench.group install ## Time each operator beside PyTorch and the machine's limits
	$(BIN)/tegula bench $(ARGS)

install: .venv/install.group ## Build the libraries, and install Tegula in .venv for editing
	@echo "Building in $(BUILD); the first time takes several minutes"
	$(PIP) install --quiet --no-build-isolation --no-deps --editable . \
	  -Cbuild-dir=$(BUILD) -Ccmake.define.TEGULA_SOC=$(SOC) -Ccmake.define.TEGULA_WERROR=$(WERROR) \
	  -Ccmake.define.TEGULA_GEMM_KERNELS=

# The wheel is built from the sdist, so a file that is missing there shows. PyTorch brings its own library.
dist: .venv/dist.group ## Build an sdist and a manylinux wheel in dist/
	rm -rf dist build/dist
	$(BIN)/python -m build --no-isolation --outdir build/dist
	$(BIN)/auditwheel repair --exclude libtorch_cpu.so --wheel-dir dist build/dist/*.whl
	cp build/dist/*.tar.gz dist

test: .venv/test.group install kernels-tests emulator ## Run the C++ tests and the Python tests
	$(PYTEST) $(ARGS)

test-all: test kernels-sanitize kernels-clang kernels-aarch64 $(if $(filter ON,$(SIMDE)),kernels-simde) ## Also run the slow tests, the sanitizers and Clang, and emulate other CPUs
	$(PYTEST) -m slow $(ARGS)

test-cuda: .venv/test.group emulator ## Build for cuda, install that in .venv, and run the tests that it changes
	./build.sh --soc=cuda
	$(MAKE) install SOC=cuda
	$(BIN)/pytest tests/test_libraries.py tests/cuda -k 'not emulated' $(ARGS)

test-wheel: dist .venv/test.group install ## Install that wheel beside the oldest and the newest Python and torch, and verify it
	$(BIN)/pytest -m wheel tests/wheel $(ARGS)

lint: lint-python lint-cpp lint-ascend $(if $(NVCC),lint-cuda) ## Check format, types and likely bugs

lint-python: .venv/lint.group
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The last two lines check what only the emulated builds compile.
lint-cpp: .venv/lint.group configure-lint configure-aarch64 configure-simde
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@printf '%s\n' $(filter-out $(ASCEND_FILES) $(OWN_KERNELS) $(CHIP_FILES),$(filter %.cpp %.cu,$(CXX_FILES))) | \
	  xargs -n 1 -P $(JOBS) $(BIN)/clang-tidy --quiet -p build/lint --extra-arg=-I"$(CURDIR)"/{ops,examples/new_op/ops}
	$(BIN)/clang-tidy --quiet -p build/aarch64 tests/kernels/simd_functions.cpp src/core/executor.cpp src/core/isa.cpp
	$(BIN)/clang-tidy --quiet -p build/simde tests/kernels/simd_functions.cpp

# clang-tidy reads copies in which each launch is a plain call, for one core of each chip.
lint-ascend: .venv/lint.group configure-lint
	@mkdir -p build/lint-ascend
	@for file in $(ASCEND_FILES); do \
	  copy=build/lint-ascend/$$(tr / - <<<$$file); \
	  sed -zE 's/([A-Za-z_:]+(<[^<;]*>)?)(\s*)<<<([^;]*)>>>(\s*\(([^()]|\([^()]*\))*\))/((void)std::make_tuple(\4),\3 \1\5)/g' \
	    $$file >$$copy; \
	  for core in '-D__DAV_VEC__ -D__CCE_AICORE__=220' '-D__DAV_CUBE__ -D__DAV_C310__ -D__CCE_AICORE__=310'; do \
	    echo $$copy -- -std=c++17 $$core -I./$$(dirname $$file) -I./src/ascend/include -include tuple; \
	  done; \
	done | xargs -L 1 -P $(JOBS) $(BIN)/clang-tidy --quiet
	@for file in $(OWN_KERNELS) build/lint/generated/gemm/instances/{quant,grouped_matmul_fp16,*padding_ab}*; do \
	  for core in '-D__DAV_VEC__ -D__CCE_AICORE__=220' '-D__DAV_CUBE__ -D__DAV_C310__ -D__CCE_AICORE__=310'; do \
	    echo $$file -- -xc++ -std=c++17 $$core -I./src -I./ops -I./examples/new_op/ops -I./src/ascend/include; \
	  done; \
	done | xargs -L 1 -P $(JOBS) $(BIN)/clang-tidy --quiet --config-file=.clang-tidy
	$(BIN)/clang-tidy --quiet -p build/lint --extra-arg=-I"$(CURDIR)/tests/ascend/stand_ins" \
	  --extra-arg=-DTEGULA_NPU_IS_A5=false $(CHIP_FILES)

# clang-tidy reads the kernels as the emulator compiles them. This adds the two headers that the emulator replaces.
lint-cuda: .venv/lint.group
	$(BIN)/clang-tidy --quiet ops/activation/swiglu/cuda.cu -- -x cuda -std=c++20 -Isrc -Iops -nocudalib \
	  --cuda-device-only --cuda-gpu-arch=sm_90 --cuda-path="$(dir $(realpath $(NVCC))).." -Wno-unknown-cuda-version

clean: ## Remove everything that was built, but keep .venv
	rm -rf build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

# The builds of tests/kernels, each in the folder of its name.
options_tests := -DTEGULA_TORCH=OFF
options_sanitize := $(options_tests) -DTEGULA_SANITIZE=ON
options_simde := $(options_tests) -DTEGULA_EMULATE_AVX512=ON
options_aarch64 := $(options_tests) --toolchain cmake/aarch64.cmake
options_lint := -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
options_clang := $(options_lint) -DCMAKE_CXX_COMPILER=clang++

configure-%: .venv/build.group
	$(BIN)/cmake -B build/$* -G Ninja --log-level=WARNING -Wno-deprecated \
	  -DTEGULA_TESTS=ON -DTEGULA_WERROR=$(WERROR) $(options_$*)

kernels-%: configure-%
	$(BIN)/cmake --build build/$* --parallel $(JOBS)
	$(BIN)/ctest --test-dir build/$* --parallel $(JOBS) --progress --output-on-failure --no-tests=error

# The Python tests in tests/cuda load it.
emulator: configure-tests
	$(BIN)/cmake --build build/tests --parallel $(JOBS) --target tegula_emulator

# A stamp says that one of pyproject.toml's dependency groups is installed. pip reads groups from 25.1 on.
.PRECIOUS: .venv/%.group
.venv/%.group: pyproject.toml | $(BIN)/pip
	$(PIP) install --quiet 'pip>=25.1'
	$(PIP) install --group $* | sed '/^Requirement already satisfied/d'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Tegula needs Python 3.10 or newer; set PYTHON")'
	$(PYTHON) -m venv .venv
