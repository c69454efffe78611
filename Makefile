PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN = $(VENV)/bin
PIP = $(BIN)/pip install --quiet --no-compile --constraint constraints.txt

export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo tickets environment test lint docs models

demo: $(VENV)/train.done
	rm -rf .demo && mkdir .demo
	cp -R models/penguins models/diabetes models/digits models/moons .demo/
	$(BIN)/softwood train models/penguins.csv --target species --out .demo/penguins
	@sed 's/:8000/:$(PORT)/' models/requests.txt
	$(BIN)/softwood serve .demo --port $(PORT) --state .demo/examples.sqlite

tickets: $(VENV)/train.done
	$(BIN)/python examples/desk.py --port $(PORT)

environment: $(VENV)/dev.done $(VENV)/clients.done $(VENV)/mlserver.done

# One thread each, because the test processes already take every core. They often wait for a server.
test: environment
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python docs/build_reference.py --check
	$(BIN)/mkdocs build

docs: $(VENV)/dev.done
	$(BIN)/python docs/build_reference.py
	$(BIN)/mkdocs build

models: $(VENV)/dev.done
	$(BIN)/python models/build.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# PyPI's torch for Linux brings gigabytes of CUDA. So take a wheel that pip already has at hand,
# or else PyTorch's CPU build, and leave it to PyPI only if neither can be had.
$(VENV)/torch.done: constraints.txt | $(VENV)/pyvenv.cfg
	$(PIP) --no-deps --no-index torch 2>/dev/null \
	  || [ "$$(uname)" != Linux ] \
	  || $(PIP) --no-deps --index-url https://download.pytorch.org/whl/cpu torch \
	  || echo "No CPU build of torch was found; taking PyPI's."
	touch $@

$(VENV)/train.done: pyproject.toml $(VENV)/torch.done
	$(PIP) --editable '.[train]'
	touch $@

$(VENV)/dev.done: pyproject.toml $(VENV)/torch.done
	$(PIP) --editable '.[train,grpc,postgres,tracing,dev]'
	touch $@ $(VENV)/train.done

# The protocol's real clients pin older libraries, so they get an environment of their own.
$(VENV)/clients.done: tests/service/clients/requirements.txt | $(VENV)/pyvenv.cfg
	$(PYTHON) -m venv $(VENV)/clients
	$(VENV)/clients/bin/pip install --quiet --no-compile --requirement $<
	touch $@

# MLServer borrows scikit-learn, pandas and the like from VENV, and installs only what it must.
$(VENV)/mlserver.done: tests/service/clients/mlserver.txt | $(VENV)/dev.done
	$(PYTHON) -m venv --without-pip $(VENV)/mlserver
	$(BIN)/python -c 'import numpy, os; print(os.path.dirname(numpy.__path__[0]))' \
	  > "$$(echo $(VENV)/mlserver/lib/*/site-packages)/softwood.pth"
	$(VENV)/mlserver/bin/python -m pip install --quiet --no-compile --no-warn-conflicts --requirement $<
	touch $@
