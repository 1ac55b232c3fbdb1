# Each target installs what it lacks first: Python packages into .venv, and other people's programs into .tools.
# ARGS goes to the target's last command, as in `make up ARGS="--port 9000"`.

BIN := .venv/bin
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: up test test-systemd lint fuzz chaos load bench tools pins

up:
	@scripts/setup.sh run
	@exec $(BIN)/gatepost up --demo workspace $(ARGS)

test: lint
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

# The services under a real systemd, in throw-away namespaces. It needs root.
test-systemd: tools
	$(BIN)/pytest tests/service/real_systemd.py $(ARGS)

lint: tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: tools
	$(BIN)/python -m fuzz $(ARGS)

chaos: tools
	$(BIN)/python -m tests.chaos $(ARGS)

load: tools
	$(BIN)/python -m tests.load $(ARGS)

bench: tools
	$(BIN)/python -m tests.benchmarks $(ARGS)

tools:
	@scripts/setup.sh test

# Pins what pyproject.toml names, for every supported Python. A pin stays as it is unless ARGS has --upgrade.
pins: tools
	.tools/servers/bin/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--output-file constraints.txt $(ARGS) pyproject.toml
