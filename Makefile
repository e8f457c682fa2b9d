# The GPU kernels are built for the cards that are present. CUDA=ON insists on them and CUDA=OFF leaves
# them out. CUDA_ARCHS=all, or a list such as "86 90a", builds for other machines.
CUDA ?= AUTO
CUDA_ARCHS ?= $(if $(filter dist,$(MAKECMDGOALS)),all,present)
BUILD ?= build
VENV ?= .venv

PYTHON = $(abspath $(VENV))/bin/python
CONFIGURE = cmake -S . -G Ninja -DPython_EXECUTABLE=$(PYTHON)
CONFIGURE_MAIN = $(CONFIGURE) -B $(BUILD) -DISOKERN_CUDA=$(CUDA) -DISOKERN_CUDA_ARCHS="$(CUDA_ARCHS)"
export ISOKERN_BUILD_DIR = $(abspath $(BUILD))

.PHONY: all demo test bench sanitize lint dist clean

all:
	@scripts/setup.sh build $(VENV)
	@$(CONFIGURE_MAIN)
	@cmake --build $(BUILD)

demo: all
	$(BUILD)/isokern gp fit examples/greenhouse.csv --holdout 0.2 -o $(BUILD)/greenhouse.model
	$(BUILD)/isokern gp predict $(BUILD)/greenhouse.model examples/greenhouse-new.csv

test:
	@scripts/setup.sh test $(VENV)
	@$(CONFIGURE_MAIN) -DISOKERN_TESTS=ON
	@cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure -j 2
	OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -q -n 2 --dist worksteal

# ON=cpu or ON=gpu runs only those rows.
bench: all
	@scripts/setup.sh bench $(VENV)
	$(PYTHON) bench/run.py $(BUILD)/bench.jsonl $(ON)

sanitize:
	@scripts/setup.sh test $(VENV)
	@$(CONFIGURE) -B $(BUILD)-sanitize -DISOKERN_CUDA=OFF -DISOKERN_TESTS=ON -DISOKERN_SANITIZE=ON
	@cmake --build $(BUILD)-sanitize
	ctest --test-dir $(BUILD)-sanitize --output-on-failure -j 2

lint:
	@scripts/setup.sh lint $(VENV)
	@$(CONFIGURE_MAIN) -DISOKERN_TESTS=ON
	@scripts/lint.sh $(VENV) $(BUILD)

dist:
	@scripts/setup.sh build $(VENV)
	ISOKERN_CUDA=$(CUDA) ISOKERN_CUDA_ARCHS="$(CUDA_ARCHS)" scripts/dist.sh $(VENV)

clean:
	rm -rf $(BUILD) $(BUILD)-sanitize
