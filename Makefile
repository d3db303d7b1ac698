PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# Without cached bytecode, every daemon and worker would begin by compiling the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-pure test-virtual coverage sweep-churn sweep-reclaim lint bench install clean
.PHONY: test-long test-systemd test-image test-redis test-upgrade test-clients

demo: $(INSTALLED)  ## Run podyard on a throwaway local cluster
	$(BIN)/podyard demo

test: $(INSTALLED)  ## Run all but the longest tests
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder -m "not long" $(ARGS)

test-long: $(INSTALLED)  ## Run the longest: faults, the comparison with kube-scheduler, installing
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m long tests/cluster $(ARGS)

test-pure: $(INSTALLED)  ## Run the tests that need no server
	$(BIN)/pytest --numprocesses auto tests/pure $(ARGS)

test-virtual: $(INSTALLED)  ## Run the real daemon in virtual time, with no real server
	$(BIN)/pytest --numprocesses auto tests/virtual $(ARGS)

test-systemd: $(INSTALLED)  ## Run both units under a real systemd; needs root
	$(BIN)/python -m tests.slow.debian
	sh tests/slow/for_systemd.sh $(BIN)/pytest tests/slow/test_systemd.py $(ARGS)

test-image: $(INSTALLED)  ## Build the image, and run the chart on a real kubelet; needs root
	$(BIN)/python -m tests.slow.debian
	sh tests/kubelet/confine.sh $(BIN)/pytest tests/slow/test_image.py $(ARGS)

test-redis: $(INSTALLED)  ## Run on Redis 6.2, 7 and 8, on Valkey, and through Sentinel
	$(BIN)/pytest tests/slow/test_redis.py $(ARGS)

test-upgrade: $(INSTALLED)  ## Upgrade from the first release under load
	$(BIN)/pytest tests/slow/test_upgrade.py $(ARGS)

test-clients: $(INSTALLED)  ## Run each recipe in examples/clients with its real tool; needs root
	$(BIN)/python -m tests.clients.environments
	sh tests/kubelet/confine.sh $(BIN)/pytest tests/clients $(ARGS)

coverage: $(INSTALLED)  ## Require that the tests in virtual time alone cover 80% of daemon/
	$(BIN)/coverage run --concurrency=greenlet --source=daemon -m pytest tests/virtual $(ARGS)
	$(BIN)/coverage report --skip-covered --fail-under=80

sweep-churn: $(INSTALLED)  ## Play the scheduler's churn properties over 500 seeds
	$(BIN)/python -m tests.pure.test_churn 500

sweep-reclaim: $(INSTALLED)  ## Play the properties of guarantees and reclaim over 200 seeds
	RECLAIM_SEEDS=200 $(BIN)/pytest -q tests/pure/test_reclaim.py -k from_any_state

lint: $(INSTALLED)  ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)  ## Measure against every target; ARGS=--help lists the parts
	$(BIN)/python -m benchmarks $(ARGS)

install: $(INSTALLED)  ## Install into .venv

$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[sandbox,dashboard,test,lint]'
	touch $@

clean:
	rm -rf .venv .coverage build dist *.egg-info
