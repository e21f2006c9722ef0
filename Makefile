PYTHON ?= python3
BIN := .venv/bin

# CUDA=12, 13 or none; by default, the newest that the driver supports. TPU=1 adds jax's TPU runtime.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
CUDA_MAJOR := $(CUDA)
CUDA_EXTRA := $(if $(filter 12,$(CUDA_MAJOR)),cuda12,$(if $(filter 13 14 15,$(CUDA_MAJOR)),cuda13))
EXTRAS := torch jax numba dev $(CUDA_EXTRA) $(if $(filter 1,$(TPU)),tpu)
# torch's default build needs a CUDA 13 driver. PyTorch's own index has the build for older ones.
TORCH_INDEX ?= $(if $(filter cuda12,$(CUDA_EXTRA)),https://download.pytorch.org/whl/cu126)

space := $() $()
comma := ,
INSTALLED := .venv/installed-$(subst $(space),-,$(strip $(EXTRAS)))

.PHONY: setup run test lint check-wheel peers

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(BIN)/pip install -c constraints.txt --index-url $(TORCH_INDEX) torch)
	$(BIN)/pip install -c constraints.txt -e '.[$(subst $(space),$(comma),$(strip $(EXTRAS)))]'
	touch $@

run: setup
	@$(BIN)/breakeven run $(ARGS)

test: setup
	$(BIN)/pytest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-wheel: setup
	scripts/check-wheel.sh $(BIN)/python

peers: setup
	@$(BIN)/python bench/peers $(ARGS)
