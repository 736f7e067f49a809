PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := KEYFUSE_BUILT_IN_PLACE=1 $(BIN)/pip install --quiet --no-build-isolation --editable
PACKAGES := dispatch functionalize fusers ops
# Slow tests lie together, so a worker that has finished takes some from another.
ON_ALL_CORES := -n auto --dist worksteal
# The tests start many processes, each of which would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench build clean demo fuzz install-interop lint test wheel
.PHONY: test-arm test-clang test-git-install test-interop test-sanitize test-versions test-wheel

# Makes the environment, installs keyfuse into it in place, and compiles whatever has changed.
build: $(VENV)/installed
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m compileall -q $(PACKAGES)

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "setuptools>=77" "cython>=3.1" "numpy>=2.2"
	$(INSTALL) ".[demo,test,lint]"
	touch $@

demo: build
	$(BIN)/python examples/tour.py
	$(BIN)/python examples/versus_numpy.py
	$(BIN)/python examples/char_lstm.py $(if $(TEXT),"$(TEXT)")

test: build
	$(BIN)/python -m pytest -q $(ON_ALL_CORES) $(ARGS)

# Random programs against NumPy, for ten minutes or as FUZZ says: FUZZ="--count 20000".
fuzz: build
	$(BIN)/python -m tests.fusers.fuzz $(FUZZ)

install-interop: $(VENV)/interop

$(VENV)/interop: $(VENV)/installed
	$(INSTALL) ".[examples,gpt2,interop]" --no-compile
	touch $@

# Against the real libraries, which this installs. It also downloads distilgpt2's weights, once.
test-interop: build install-interop
	$(BIN)/python -m pytest -q tests/interop

# Prints the tables of docs/performance.md, in order. GPT-2 is last, since it downloads its weights.
bench: build
	$(INSTALL) ".[bench,gpt2]"
	$(BIN)/python -m benchmarks.programs
	$(BIN)/python -m benchmarks.peers headline further --chart docs/speed.svg
	$(BIN)/python -m benchmarks.peers sizes glu --libraries NumPy jax.jit ops
	$(BIN)/python -m benchmarks.calls
	$(BIN)/python -m benchmarks.functions
	$(BIN)/python -m benchmarks.small
	$(BIN)/python -m benchmarks.gradients
	$(BIN)/python benchmarks/element_backward.py
	$(BIN)/python -m benchmarks.jit
	$(BIN)/python -m benchmarks.loops
	$(BIN)/python -m benchmarks.transforms
	$(BIN)/python -m benchmarks.tools
	$(BIN)/python -m benchmarks.gaussian_process
	$(BIN)/python -m benchmarks.training
	$(BIN)/python examples/gpt2.py --tokens 1

# These build apart, each in a folder of build/. ARGS go to pytest.
ELSEWHERE := PYTHON=$(abspath $(BIN))/python tests/elsewhere.sh
# Emulation is about ten times as slow, so these are the tests that a processor could sway.
ARM_TESTS := tests/fusers/test_same_bits.py tests/fusers/test_special_*.py \
	tests/fusers/test_strided_operands.py tests/fusers/test_random_programs.py \
	tests/fusers/loops/test_values.py tests/fusers/loops/test_gradients.py \
	tests/ops/test_direct.py tests/ops/test_elementwise.py tests/ops/test_programs.py

test-sanitize: $(VENV)/installed
	$(ELSEWHERE) sanitize $(ARGS)

test-clang: $(VENV)/installed
	$(ELSEWHERE) clang $(or $(ARGS),-n auto)

test-arm: $(VENV)/installed
	$(ELSEWHERE) arm $(or $(ARGS),-n auto $(ARM_TESTS))

test-versions:
	tests/elsewhere.sh oldest $(or $(ARGS),-n auto)
	tests/elsewhere.sh newest $(or $(ARGS),-n auto)

# The wheel is built from the sdist alone. Making the sdist must not run Cython here, or the next
# `make build` would compile everything again.
WHEEL_BIN := $(abspath build/wheel/tools/bin)

wheel:
	rm -rf build/wheel dist
	$(PYTHON) -m venv build/wheel/tools
	$(WHEEL_BIN)/pip install --quiet auditwheel build patchelf
	KEYFUSE_BUILT_IN_PLACE=1 $(WHEEL_BIN)/python -m build --quiet --sdist --outdir build/wheel
	mkdir build/wheel/source
	tar -xzf build/wheel/*.tar.gz --strip-components=1 -C build/wheel/source
	$(WHEEL_BIN)/pip wheel --quiet --no-deps --no-cache-dir -w build/wheel build/wheel/source
	PATH="$(WHEEL_BIN):$$PATH" auditwheel repair --strip --wheel-dir dist build/wheel/*.whl

# Each installs keyfuse into a new environment and runs the demo outside the checkout.
test-wheel: wheel
	PYTHON=$(WHEEL_BIN)/python tests/packaging.sh wheel

test-git-install: $(VENV)/installed
	PYTHON=$(abspath $(BIN))/python tests/packaging.sh git

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $$(find $(PACKAGES) -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy

clean:
	rm -rf build dist *.egg-info $(VENV)
	find $(PACKAGES) -name '*.so' -delete

# CuPy and NVRTC go in an environment of their own, on top of the first, so that `make test` still
# sees a machine without them. No GPU is needed: kernels are compiled, and run on an emulator.
CUDA_VENV ?= .venv-cuda
CUDA ?= 12
GPU_TESTS ?= tests/cuda tests/ops/test_on_gpu.py
SITE := import site; print(site.getsitepackages()[0])

.PHONY: test-cuda test-gpu gpu build-offline test-gpu-offline bench-gpu-offline

$(CUDA_VENV)/installed: pyproject.toml | $(VENV)/installed
	$(BIN)/python -m venv --without-pip $(CUDA_VENV)
	$(BIN)/python -c '$(SITE)' > "$$($(CUDA_VENV)/bin/python -c '$(SITE)')/base.pth"
	$(CUDA_VENV)/bin/python -m pip install --quiet --no-compile \
		"cupy-cuda$(CUDA)x>=14.2" "cuda-bindings==$(CUDA).*" "cuda-toolkit[nvrtc]==$(CUDA).*"
	touch $@

test-cuda: build $(CUDA_VENV)/installed
	KEYFUSE_TEST_CUDA=emulator $(CUDA_VENV)/bin/python -m pytest -q $(ON_ALL_CORES) tests/cuda

# These two need a GPU. Give CUDA=13 if the driver is for CUDA 13.
test-gpu: build $(CUDA_VENV)/installed
	$(CUDA_VENV)/bin/python -m pip install --quiet "cupy-cuda$(CUDA)x[ctk]"
	KEYFUSE_TEST_CUDA=gpu $(CUDA_VENV)/bin/python -m pytest -q -n auto $(GPU_TESTS)

gpu: test-gpu
	$(CUDA_VENV)/bin/python -m pip install --quiet torch
	$(CUDA_VENV)/bin/python -m benchmarks.cuda

# For a GPU host with no network. These install nothing, and use $(PYTHON) as it is: it needs NumPy,
# Cython, setuptools, CuPy, cuda-bindings, pytest and pytest-xdist.
TEST_CUDA ?= gpu
WORKERS ?= logical

build-offline:
	$(PYTHON) setup.py --quiet build_ext --inplace

# The host's other pytest plugins stay out, since a warning from one would fail the run.
test-gpu-offline: build-offline
	KEYFUSE_TEST_CUDA=$(TEST_CUDA) OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(PYTHON) -m pytest -q -p xdist.plugin -n $(WORKERS) --dist worksteal $(GPU_TESTS) $(ARGS)

bench-gpu-offline: build-offline
	$(PYTHON) -m benchmarks.cuda $(ARGS)
