WANTED := $(shell cat .python-version)
BIN := .venv/bin
# The first of these commands that is Python 3.14 or later. It is asked from outside the project too, since there
# a version manager's shims are not bound to .python-version.
find_python = $(shell for name in $(1); do for folder in . /; do (cd $$folder && $$name -c \
	'import sys; assert sys.version_info >= (3, 14); print(sys.executable)') 2>/dev/null && exit; done; done)

.PHONY: demo test lint bench bench-gpu

.venv/installed: PYTHON ?= $(call find_python,python$(WANTED))
.venv/installed: pyproject.toml .python-version
	@test -n "$(PYTHON)" || { echo "The tests need Python $(WANTED), and python$(WANTED) is not on the PATH." \
		"Install it, or name it with PYTHON=/path/to/python."; exit 1; } >&2
	"$(PYTHON)" -m venv --clear .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv-demo/installed: PYTHON ?= $(call find_python,python3 python$(WANTED) python3.15)
.venv-demo/installed: pyproject.toml
	@test -n "$(PYTHON)" || { echo "gpkernels needs Python 3.14 or later, and none is on the PATH." \
		"Install one, or name it with PYTHON=/path/to/python."; exit 1; } >&2
	"$(PYTHON)" -m venv --clear .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

demo: .venv-demo/installed
	.venv-demo/bin/gpk demo --out demo/demo

test: .venv/installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python -m bench.cpu

bench-gpu: .venv/installed
	$(BIN)/python -m bench.gpu
