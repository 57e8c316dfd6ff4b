PYTHON ?= $(shell command -v python3.11 || echo python3)
# For another build: make setup TORCH="torch==2.13.0 --index-url ..."
TORCH ?= torch==2.13.0
CORES ?= all

BIN := .venv/bin
INSTALLED := .venv/.installed
UV_PIP := $(BIN)/uv pip install --python $(BIN)/python --no-deps --compile-bytecode

.PHONY: run test test-slurm lint setup lock publish

run: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES) --quiet rules host
	@$(BIN)/snakemake show --cores 1 --quiet all

test: $(INSTALLED)
	$(BIN)/python -m amortized_nmt.learned.environment
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --max-worker-restart 0

# Needs root and Debian's SLURM: see slurm/local-cluster.
test-slurm: $(INSTALLED)
	slurm/local-cluster $(BIN)/pytest tests/test_slurm.py -p no:cacheprovider --basetemp "$$(mktemp -d)"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakemake --lint

setup: $(INSTALLED)

# An older uv installs all but torch: pip 24.1 and uv 0.14 refuse omegaconf 2.0.6, which fairseq needs.
$(INSTALLED): envs/requirements.txt pyproject.toml $(wildcard workflow_scripts/amortized_nmt/search/c/*)
	@$(PYTHON) -c 'import sys; sys.version_info[:2] == (3, 11) or sys.exit("This needs Python 3.11: make PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'uv<0.14' $(TORCH)
	$(UV_PIP) --requirements envs/requirements.txt --editable . --reinstall-package amortized-nmt
	$(BIN)/python -m compileall -q workflow_scripts
	touch $@

lock:
	{ grep '^#' envs/requirements.txt; $(BIN)/uv pip freeze --python $(BIN)/python --exclude-editable \
	  | grep -vE '^(torch|torchaudio|triton|nvidia-.*|cuda-.*|pip|uv)[= ]'; } > envs/requirements.new
	mv envs/requirements.new envs/requirements.txt
	sed -i "s/^# pins: .*/# pins: $$(sha256sum < envs/requirements.txt | cut -c1-16)/" envs/workflow.yaml

# Those of the summary. A grid that the settings no longer have stays in the study's folder.
GRID_FILES := import json, sys; print(*(f"grids/{name}.tsv" for name in json.load(sys.stdin).get("grids", ())))

# Copies a study's scores, which hold no corpus text, and makes a report of them: make publish STUDY=multi30k
publish: $(INSTALLED)
	test -f "results/$(STUDY)/report.html"
	rm -rf "results/published/$(STUDY)"
	mkdir -p "results/published/$(STUDY)"
	grids=$$($(BIN)/python -c '$(GRID_FILES)' < "results/$(STUDY)/summary.json") && \
	cd "results/$(STUDY)" && cp --parents scores.tsv intervals.tsv tuning.tsv tuned.json summary.json $$grids \
	  $$(ls -d comparisons.tsv similarity.tsv lengths.tsv 2>/dev/null) \
	  $$(test -f figures/passes.svg && echo passes.tsv controls.tsv) "$$OLDPWD/results/published/$(STUDY)/"
	$(BIN)/amortized-nmt report "results/published/$(STUDY)"
