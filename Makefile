# Every target does its own set-up, in .venv and .tools.
PYTHON ?= python3
KUBERNETES ?= 1.34
JOBS ?= 4
BIN := .venv/bin
CORE := $(wildcard fastcore/extender_core/*.pyx fastcore/extender_core/*.pxd)
# BERTH_CONTROL_PLANE names a folder with etcd and the Kubernetes binaries; without it they are installed.
WITH_CONTROL_PLANE := BERTH_CONTROL_PLANE="$${BERTH_CONTROL_PLANE:-$$(scripts/control-plane $(KUBERNETES))}"

.PHONY: demo picture wheel test lint fuzz soak bench bench-scale bench-shipped bench-gpu bench-consolidate bench-simulate bench-report clean

demo: .venv/built
	@$(BIN)/berth demo

# Writes a manylinux wheel for this Python and this architecture to dist/.
wheel: .venv/dev
	rm -rf build/wheel
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

picture: .venv/built .venv/dev
	$(BIN)/python scripts/screenshots $(ARGS)

test: .venv/built .venv/dev
	$(WITH_CONTROL_PLANE) $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/built .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(BIN):$$PATH" cython-lint fastcore
	$(BIN)/lint-imports

# Fuzzes a second build of the core, under AddressSanitizer and UBSan. ARGS takes --seconds and --seed.
fuzz: .venv/built .venv/dev
	BERTH_SANITIZE=1 $(BIN)/python setup.py --quiet build --build-base build/sanitized --build-lib build/sanitized/lib
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
		PYTHONPATH=build/sanitized/lib $(BIN)/python -m tests.fuzz $(ARGS)

bench: .venv/built .venv/bench
	$(BIN)/pytest bench --benchmark-columns=median,iqr,rounds $(ARGS)

bench-scale: .venv/built .venv/bench
	$(BIN)/python -m bench.scale $(ARGS)

bench-shipped: .venv/built .venv/bench
	$(BIN)/python -m bench.shipped $(ARGS)

bench-gpu: .venv/built .venv/bench
	$(BIN)/python -m bench.gpu $(ARGS)

bench-consolidate: .venv/built .venv/bench
	$(BIN)/python -m bench.consolidate $(ARGS)

bench-simulate: .venv/built .venv/bench
	$(BIN)/python -m bench.simulate $(ARGS)

bench-report: .venv/built .venv/bench
	$(BIN)/python -m bench.report $(ARGS)

SOAK_SECONDS ?= 600
HISTORIES ?= 100
DEVICE_SEEDS ?= 20
FIRST_SEED ?= 1
SOAKS := soak-histories soak-simulate soak-moves soak-restarts soak-teams soak-agreement soak-churn
# A test with thousands of seeds outlasts the usual timeout on a busy machine.
SOAK := $(WITH_CONTROL_PLANE) $(BIN)/pytest -s --timeout 1800 $(ARGS)
.PHONY: $(SOAKS) control-plane

# Each part has its own control plane, so `make -j` can run them side by side.
soak: $(SOAKS)
$(SOAKS): .venv/built .venv/dev control-plane

control-plane:
	@$(WITH_CONTROL_PLANE)

soak-histories:
	BERTH_HISTORIES=$(HISTORIES) BERTH_FIRST_SEED=$(FIRST_SEED) BERTH_RACES=12 $(SOAK) tests/differential

soak-simulate:
	BERTH_SIMULATE_SEEDS=0-300 $(SOAK) tests/analysis/simulate/test_against_control_plane.py

soak-moves:
	BERTH_MOVE_SEEDS=0-72 $(SOAK) tests/controllers/executor/test_seeded_moves.py

soak-restarts:
	BERTH_SOAK_SECONDS=$(SOAK_SECONDS) BERTH_ROOM_SEEDS=3000 $(SOAK) tests/controllers/executor/test_start_live.py \
		tests/controllers/executor/test_moves_live.py tests/disruption/test_room_minimal.py tests/disruption/test_start_plan.py

soak-teams:
	BERTH_TEAM_SEEDS=0-2 $(SOAK) tests/controllers/reclaim

soak-agreement:
	BERTH_SCORE_SEEDS=30 BERTH_VOLUME_SEEDS=30 BERTH_DEVICE_SEEDS=$(DEVICE_SEEDS) $(SOAK) tests/scheduling/scores/test_against_kube_scheduler.py \
		tests/analysis/explain/test_volumes_against_scheduler.py tests/scheduling/devices

soak-churn:
	BERTH_SOAK_SECONDS=$(SOAK_SECONDS) BERTH_FORK_SEEDS=300 $(SOAK) tests/e2e/test_soak.py tests/state/test_fork.py \
		tests/sidecar/test_counted_once.py

clean:
	rm -rf .venv .tools build fastcore/extender_core/*.so

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py $(CORE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/dev: pyproject.toml | .venv/built
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["dev"], sep="\n")' > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	@touch $@

.venv/bench: pyproject.toml | .venv/built .venv/dev
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["bench"], sep="\n")' > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	@touch $@
