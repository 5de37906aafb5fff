# Every target does all the set-up that it needs. docs/guides/install.md has the details.
#
#   make demo         train and export real models on a GPU that is not there
#   make test         the C++ and Python tests
#   make bench        the benchmarks; ONLY="import threads" picks some
#   make conformance  every operator sample against the real CPU and PyTorch's CUDA host code
#   make ecosystem    the tests with large packages of others, such as ExecuTorch and DeepSpeed
#   make samples      a few minutes of each of those two; SEED=1 draws other samples
#   make docs         the manual, as a site in build/site/
#   make wheels       a checked wheel for each supported release of torch
#   make sanitize     the C++ tests under AddressSanitizer and UBSan
#   make aarch64      a cross-build for ARM, with tests under qemu
#   make lint         clang-format, ruff, mypy, clang-tidy and the manual's links
#
# PYTHON=/path/to/python builds against the torch of that Python, and leaves its packages alone.

PYTHON = python3
JOBS = $(shell nproc)
SEED = 0

ifeq ($(origin PYTHON),command line)
  BUILD := build/$(shell command -v $(PYTHON) | cksum | cut -d ' ' -f 1)
  VENV = $(BUILD)-venv
else
  BUILD = build/default
  VENV = .venv
  # PyPI's torchvision loads only with PyPI's torch, so another Python brings its own or none.
  VISION = $(VENV)/.has-vision
endif
VENV_PYTHON = $(abspath $(VENV))/bin/python

SYSTEM_PACKAGES = ccache cmake g++ libabsl-dev libbenchmark-dev libgmock-dev libgtest-dev \
                  ninja-build nlohmann-json3-dev
# Debian splits its own Python into several packages.
ifneq ($(filter /bin/% /usr/bin/%,$(shell command -v $(PYTHON))),)
  SYSTEM_PACKAGES += python3-dev python3-venv
endif

export FAKE_TENSOR_BUILD_DIR = $(abspath $(BUILD))
export CMAKE_BUILD_PARALLEL_LEVEL = $(JOBS)
export CMAKE_GENERATOR = Ninja
export CMAKE_CXX_COMPILER_LAUNCHER = ccache
# These let ccache work with precompiled headers, and across clones.
export CCACHE_SLOPPINESS = include_file_ctime,include_file_mtime,pch_defines,time_macros
export CCACHE_BASEDIR ?= $(CURDIR)

PYTEST = $(VENV_PYTHON) -m pytest --numprocesses $(JOBS) --dist loadfile
CTEST = ctest --parallel $(JOBS) --output-on-failure --no-tests=error --test-dir

.PHONY: demo test bench conformance ecosystem samples docs wheels sanitize aarch64 lint \
        package system-packages
.DELETE_ON_ERROR:
# The steps share one environment and one build tree, and each is parallel inside.
.NOTPARALLEL:

demo: $(VISION) package
	cmake --build $(BUILD) --target example_demo
	@echo "==> C++, with no Python in the process"
	@$(BUILD)/examples/demo
	@echo "==> Python"
	@$(VENV_PYTHON) examples/demo.py

test: $(VENV)/.has-test $(VISION) package
	cmake --build $(BUILD)
	$(CTEST) $(BUILD)
	$(PYTEST)

bench: $(VENV)/.has-test $(VISION) package
	@tools/install_packages.sh valgrind
	cmake --build $(BUILD) --target benchmarks
	$(VENV_PYTHON) -m benchmarks $(ONLY)

conformance: $(VENV)/.has-test $(VISION) package
	cmake --build $(BUILD) --target tests/conformance/all
	$(VENV_PYTHON) -m tests.conformance --peers
	$(VENV_PYTHON) -m tests.conformance.sparse
	$(VENV_PYTHON) -m tests.cuda

ecosystem: $(VENV)/.has-ecosystem $(VISION) package
	@tools/install_packages.sh chromium
	$(VENV_PYTHON) -m pip install --no-deps executorch litgpt==0.5.13 torchao torchtitan==0.4.0
	cmake --build $(BUILD) --target write_archives
	$(PYTEST) tests/ecosystem

samples: $(VENV)/.has-ecosystem-sample $(VISION) package
	cmake --build $(BUILD) --target tests/conformance/all
	$(VENV_PYTHON) -m tests.conformance.sample --seed $(SEED)
	$(PYTEST) tests/ecosystem --sample $(SEED)

docs: $(VENV)/.has-docs
	$(VENV_PYTHON) -m mkdocs build --strict

wheels: system-packages
	tools/build_wheels.sh $(PYTHON) 2.9 2.10 2.11 2.12 2.13 2.14 2.15 2.16

# The check of virtual calls needs type information that libtorch does not export.
SANITIZERS = -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all
sanitize: $(VENV)/.has-build system-packages
	cmake -S . -B $(BUILD)-sanitize -DPython_EXECUTABLE=$(VENV_PYTHON) -DFAKE_TENSOR_PYTHON=OFF \
	  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-g1 $(SANITIZERS)"
	cmake --build $(BUILD)-sanitize --target fake_tensor_tests
	UBSAN_OPTIONS=print_stacktrace=1 $(CTEST) $(BUILD)-sanitize

aarch64: system-packages
	@tools/install_packages.sh g++-aarch64-linux-gnu mmdebstrap qemu-user
	tools/test_aarch64.sh $(PYTHON) 2.9.1

# From version 22, clang-tidy skips system headers, where nearly all of its time would go.
CLANG_VERSION = 22
lint: $(VENV)/.has-lint system-packages docs
	@tools/install_packages.sh clang-format-14 clang-$(CLANG_VERSION) clang-tidy-$(CLANG_VERSION)
	@$(MAKE) --no-print-directory --file tools/lint.mk --jobs $(JOBS) --keep-going --output-sync \
	  VENV_PYTHON=$(VENV_PYTHON) STAMPS=$(BUILD)-lint CLANG_VERSION=$(CLANG_VERSION)

# pip configures the build tree that the other targets go on to use, so the library compiles once.
package: $(VENV)/.has-build system-packages
	@echo "==> Building fake_tensor in $(BUILD) and installing it in $(VENV)"
	$(VENV_PYTHON) -m pip install --verbose --no-build-isolation --no-deps --force-reinstall . \
	  -C build-dir=$(BUILD) -C cmake.define.FAKE_TENSOR_TESTS=ON \
	  -C cmake.define.FAKE_TENSOR_BENCHMARKS=ON

system-packages:
	@tools/install_packages.sh $(SYSTEM_PACKAGES)

# One stamp for each dependency group of pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	@echo "==> Installing the Python packages for '$*' in $(VENV)"
	$(VENV_PYTHON) -m pip install --quiet 'pip>=25.1'
	$(VENV_PYTHON) -m pip install --group $*
	@touch $@

$(VENV)/pyvenv.cfg: | system-packages
	@echo "==> Creating $(VENV)"
	$(PYTHON) -m venv $(VENV)
ifeq ($(origin PYTHON),command line)
	@# Unlike --system-site-packages, this also works when that Python is a virtual environment's.
	$(PYTHON) -c 'import site; print(*site.getsitepackages(), sep="\n")' \
	  > "$$($(VENV_PYTHON) -c 'import site; print(site.getsitepackages()[0])')/base.pth"
endif
