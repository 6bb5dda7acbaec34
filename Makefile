# ONNX Runtime, h5py, Open3D, franky and RealSense have no builds for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PACKAGES := benchmarks cli core datasets deploy envs perception policy workflows
PARALLEL_PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

.PHONY: setup demo check test lint lock

setup: .venv/installed

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml requirements.lock .venv/pyvenv.cfg
	$(BIN)/pip install --constraint requirements.lock --editable ".[dev]"
	touch $@ .venv/usable

# The demo does without the robots' libraries, which are large and not built for every platform.
.venv/usable: pyproject.toml requirements.lock .venv/pyvenv.cfg
	$(BIN)/pip install --constraint requirements.lock --editable ".[all]"
	touch $@

demo: .venv/usable
	$(BIN)/tcfm demo

check: lint
	$(PARALLEL_PYTEST) -m "not slow and not realtime"

# The simulated robots run in real time, so their tests get the machine to themselves.
test: lint
	$(PARALLEL_PYTEST) -m "not realtime"
	$(BIN)/pytest -m realtime

# mypy finds packages by directory name, so it reads the checkout through a link named tcfm.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typing && ln -sfn "$(CURDIR)" .venv/typing/tcfm
	cd .venv/typing && MYPYPATH=. ../bin/mypy --config-file tcfm/pyproject.toml $(PACKAGES:%=-p tcfm.%)
	$(BIN)/lint-imports

# Build tags such as +cpu are dropped, so that the lock suits every platform.
lock:
	{ echo '# The versions that `make` installs. `make lock` rewrites this file from .venv.'; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+.*//'; } > requirements.lock
