PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-oldest accelerator

demo: $(VENV)/installed
	$(BIN)/python train.py --config=configs/quickstart.py

test: $(VENV)/installed-dev $(VENV)/resnet18/model.safetensors
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal

# The ops' tests and one of training, on the lowest version of each dependency that we declare.
test-oldest: $(VENV)/installed-oldest
	$(BIN)/pytest tests/ops "tests/training/test_recipes.py::test_the_fast_recipe_learns_and_resumes_exactly[deep]"

# It installs nothing, so that it works offline and with whichever build of JAX is there.
accelerator:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.accelerator

# Tests reach no network, so the one that needs these weights finds them here, or is skipped.
$(VENV)/resnet18/model.safetensors: | $(VENV)/installed-dev
	-$(BIN)/hf download --quiet timm/resnet18.a1_in1k model.safetensors --local-dir $(@D)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Python compiles the modules that are used, when they are. pip would compile them all.
$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -e '.[dev]'
	touch $(VENV)/installed $@

$(VENV)/installed-oldest: pyproject.toml | $(BIN)/pip
	sed -nE 's/^    "([A-Za-z_0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(VENV)/floors.txt
	$(BIN)/pip install --quiet --no-compile -c $(VENV)/floors.txt -e . beartype pytest
	touch $@

unexport PYTHONDONTWRITEBYTECODE
