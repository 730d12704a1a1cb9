# Every target first sets up .venv. It needs only Python 3.10 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo quick test test-gpu lint bench

SHAPES = examples/graphs/shapes.bin --field label:uint8 --field image:uint8:4x4

QUICK = tests/golden tests/test_layers.py tests/test_notation.py tests/graphs/ir tests/graphs/passes tests/checkpoints \
	tests/importing tests/inspecting tests/converting tests/running/test_run.py tests/comparing/test_diff.py \
	tests/records/test_record_exports.py tests/staging/test_scripts.py tests/staging/test_stage_results.py

# The last command is meant to find a deadlock, which is exit 5.
demo: $(VENV)/.installed
	$(BIN)/tfctl import examples/graphs/classifier.pbtxt --input-map x=images --return-tensor probs --return-node class
	$(BIN)/tfctl stage --records $(SHAPES) \
		--graph examples/graphs/classifier.pbtxt --feed x=record.image --normalize 0,255 --accuracy
	$(BIN)/tfctl stage --records $(SHAPES) --epochs 20 --shuffle 60 --batch-size 8 --map pad:1 --map random-crop:4x4 \
		--area host,capacity=4 --area near,kind=fifo,capacity=2 --consume-ms 2
	$(BIN)/tfctl read-records $(SHAPES) --head 2
	$(BIN)/tfctl pipeline examples/graphs/stuck_pipeline.pbtxt --feed batch=1 --step put --step get; test $$? = 5

# Three workers on two cores, since many tests wait for a timeout or a child process.
test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 3 --dist loadfile --no-loadscope-reorder

# About a minute: what every command prints, the layers, and the quick tests of each verb.
quick: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile $(QUICK)

# For the owner of an NVIDIA GPU. It installs CUDA's libraries, and stops if tfctl then finds no GPU.
test-gpu: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[gpu]'
	$(BIN)/tfctl stage --items 1 --device gpu
	TF_FORCE_GPU_ALLOW_GROWTH=true $(BIN)/python -m pytest -m gpu tests/gpu

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@
