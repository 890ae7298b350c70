PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all test-oldest test-oldest-quick lint scoreboard phrases

demo: .venv/.core
	@$(BIN)/cof demo

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not heavy"

test-all: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile

# For example: make scoreboard DATA=~/photos FLAGS="--quick --seed 3"
scoreboard: .venv/.dev
	$(BIN)/python benchmarks/scoreboard.py $(DATA) $(FLAGS)

# The tests at the floors in pyproject.toml. The quick part needs no framework, and runs in CI.
OLDEST := $(BIN)/uv pip install --quiet --resolution lowest-direct -e
# MLflow 3.1 does not state that it fails with SQLAlchemy 2.1.
PYTEST := "pytest>=8" "pytest-xdist>=3.5" "hypothesis>=6.100" "sqlalchemy>=2.0.30,<2.1"
QUICK := tests/test_explain.py tests/test_released_files.py tests/test_datasets.py tests/test_probes.py::test_a_picture_is_a_probe_and_the_test_keeps_it \
	tests/test_manual.py::test_the_demo_reproduces_table_ii_matches_the_readme_and_can_run_twice

test-oldest: .venv/.dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/oldest
	$(OLDEST) ".[transformers,tensorflow,onnx,heic]" "onnxruntime>=1.17.1" "keras>=3.3.3" $(PYTEST) --python .venv/oldest
	.venv/oldest/bin/pytest -n 2 --dist loadfile

test-oldest-quick: .venv/.dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/oldest-core
	$(OLDEST) . $(PYTEST) --python .venv/oldest-core
	.venv/oldest-core/bin/pytest $(QUICK)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

MLproject: cof_mlflow/api/options.py cof_mlflow/cli/parser.py cof_mlflow/cli/mlproject.py | .venv/.core
	$(BIN)/python -c "from cof_mlflow.cli.mlproject import *; open('$@', 'w').write(project_file())"

phrases: .venv/.dev
	$(BIN)/python -c "from cof_mlflow.cues.naming.siglip import write_embeddings; write_embeddings()"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	@# Its own requirements hold opencv-python, which would overwrite the headless build.
	$(BIN)/python -m pip install --quiet --no-deps ultralytics ultralytics-thop
	@touch $@ .venv/.core
