# Every target does its own set-up, in .venv.
PYTHON ?= python3
# Cluster tests mostly wait, so more of them run at once than there are cores.
WORKERS ?= 4
BIN := .venv/bin

.PHONY: demo test lint bench constraints

demo: .venv/installed-demo
	$(BIN)/logisched demo

test: lint .venv/prefect
	$(BIN)/pytest --numprocesses=$(WORKERS) $(TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(BENCHMARKS)

# Pin what .venv holds now, less build tags such as +cpu, which differ between machines.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | sed -n 's/+.*//; /==/p' > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"logisched needs Python 3.11 or later. Name one like this: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

# Apart from the rest, since it would hold other packages back. One example's test uses it.
.venv/prefect: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --upgrade --target $@.new prefect==3.10.0
	mv $@.new $@

# The stem names an extra.
.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	$(BIN)/python -m compileall -q logisched cli workloads
	@touch $@
