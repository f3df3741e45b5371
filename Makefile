PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
SINGLE_THREADED := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1
PYTEST := $(SINGLE_THREADED) $(BIN)/pytest --quiet

# The installers compile no bytecode, so every subprocess of a test would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint docs browser-test oldest-test install-test speed constraints

demo: .venv/.runtime
	$(BIN)/sufdim analyze --example diabetes

test: .venv/.dev
	$(MAKE) --no-print-directory --jobs 2 pytest lint docs

pytest: .venv/.dev
	$(PYTEST) -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.dev
	$(BIN)/zensical build --strict

browser-test: .venv/.dev
	$(PYTEST) -m browser tests/analysis

oldest-test: .venv/.dev
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --all-extras --no-deps \
		pyproject.toml --output-file .venv/oldest.txt
	$(PYTHON) -m venv --clear .venv-oldest
	$(BIN)/python -m pip --python .venv-oldest install --quiet --editable ".[all]" \
		--group test --constraint .venv/oldest.txt
	$(SINGLE_THREADED) .venv-oldest/bin/pytest --quiet -n auto --dist loadfile

install-test: .venv/.dev
	set -e; directory=$$(mktemp -d); trap 'rm -rf "$$directory"' EXIT; \
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir "$$directory" .; cd "$$directory"; \
	for source in sufdim-*.whl "git+file://$(CURDIR)"; do \
		$(PYTHON) -m venv --clear env; env/bin/pip install --quiet "$$source"; \
		env/bin/python -c "from sklearn.datasets import load_wine; import numpy as np; \
			wine = load_wine(); np.savetxt('wine.csv', wine.data[::60], delimiter=',', \
			header=','.join(wine.feature_names), comments='')"; \
		env/bin/sufdim analyze --example wine --html report.html --save model.json; \
		env/bin/sufdim predict model.json wine.csv; \
	done

speed: .venv/.dev
	$(PIP) --group benchmark
	$(BIN)/python -m benchmarks.speed

# Pins the development environment to the latest releases. Run `make test` afterwards.
constraints: .venv/.dev
	$(BIN)/uv pip compile --quiet --upgrade --universal --no-header --no-annotate --all-extras \
		--group dev --group benchmark pyproject.toml --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(PIP) "pip>=25.1"

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

# uv is faster, but it does not read pip's configuration, which may name the only reachable index.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) uv
	$(UV) --editable ".[all]" --group dev || $(PIP) --editable ".[all]" --group dev
	touch $@
