VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --no-compile
# pip would compile on one core, and include what is never imported.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x '/(tests|testing/_internal|transformers/models)/' .venv/lib || true
# PyPI's torch for Linux brings 4 GB of CUDA, so a machine with no NVIDIA driver gets PyTorch's CPU build.
# `make TORCH_INDEX=` takes PyPI's in any case, and later runs keep that choice.
CPU_INDEX := $(if $(wildcard .venv-torch-index),$(shell cat .venv-torch-index),https://download.pytorch.org/whl/cpu)
TORCH_INDEX ?= $(if $(shell command -v nvidia-smi),,$(CPU_INDEX))
UNIFONT_URL ?= https://ftp.gnu.org/gnu/unifont/unifont-15.0.01

.PHONY: data test lint install unifont FORCE

data: install
	$(BIN)/dvc repro

test: install .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed unifont
	@test -e .inkmill/bin || $(BIN)/inkmill init . >/dev/null

# This file is rewritten only when TORCH_INDEX changes, and torch is then installed again.
.venv-torch-index: FORCE
	@test -e $@ && test "$$(cat $@)" = '$(TORCH_INDEX)' || { \
		test ! -x $(BIN)/pip || $(BIN)/pip uninstall --quiet --yes torch torchvision; echo '$(TORCH_INDEX)' > $@; }

.venv/installed: pyproject.toml .python-version pipelines/presets/version.txt .venv-torch-index
	@$(PYTHON) -c '' 2>/dev/null || { echo "$(PYTHON) was not found. Get it with 'uv python install $(VERSION)'," \
		"'pyenv install $(VERSION)' or from python.org, or name an interpreter: make PYTHON=/path/to/python"; exit 1; }
	$(BIN)/python -V 2>/dev/null | grep -qxF "$$($(PYTHON) -V)" || $(PYTHON) -m venv --clear .venv
	$(if $(TORCH_INDEX),-$(PIP) --no-deps --retries 0 --index-url $(TORCH_INDEX) torch torchvision)
	$(PIP) --editable .
	$(COMPILE)
	touch $@

.venv/dev: .venv/installed
	$(PIP) --editable '.[dev]'
	$(COMPILE)
	touch $@

# If the system has none, GNU's own files go into the environment. That needs no root.
unifont: .venv/installed
	@$(BIN)/python -c 'from inkmill.fonts.unifont import Unifont; Unifont()' 2>/dev/null \
		|| curl --fail --silent --show-error --location --create-dirs --output-dir .venv/share/fonts \
			--output 'unifont#1.otf' '$(UNIFONT_URL)/unifont{,_upper}-15.0.01.otf' \
		|| echo "Unifont is not installed. Install it, or set common.unifont in params.yaml to its .otf or .hex file."
