PYTHON ?= python3

.PHONY: demo test lint

# The demo has a venv of its own, so that it does not wait for torch.
demo: .venv-demo/ready
	.venv-demo/bin/demur demo

test: .venv/ready
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict src

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --disable-pip-version-check --editable .
	touch $@

# Most of torch and transformers is never imported, and compiling it all takes minutes.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --no-compile --editable ".[dev]"
	touch $@
