PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

FLOORS := .venv/floors
QUICK_TESTS := tests/cli/test_table_commands.py \
	tests/flows/test_flow.py tests/kernels/test_fused_layer.py tests/storage/test_saved_models.py \
	tests/tables/test_parsing.py tests/tables/test_reading.py tests/tables/test_writing.py

.PHONY: demo test docs floors

demo: .venv/package
	$(BIN)/smoothflow demo

# One thread a process, since the tests already run side by side.
test: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=worksteal

# The examples run in full, and again only once they change.
docs: .venv/docs
	rm -rf docs/reference
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs/site docs site
	@echo "Open site/index.html"

# The oldest version of each dependency that pyproject.toml admits.
floors: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --only-binary :all: \
		--editable . 'pytest>=8' 'mpmath>=1.3'
	OMP_NUM_THREADS=1 $(FLOORS)/bin/pytest --quiet $(QUICK_TESTS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/package: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/tests: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[test]'
	touch $@

.venv/docs: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[docs]'
	touch $@
