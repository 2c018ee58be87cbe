# A thin front for .venv/bin/exitcost. `make help` lists the targets.
EXITCOST := .venv/bin/exitcost
APP ?= redis
# For a user without root, set-up puts the missing programs there.
export PATH := $(PATH):$(CURDIR)/.venv/bin

comma := ,
quoted = '$(subst ','\'',$(1))'
option = $(if $(value $(2)),--$(1) $(call quoted,$(value $(2))))
COMMON = $(call option,runs,RUNS) $(call option,profile,PROFILE) $(call option,out,OUT) $(ARGS)
WORKLOAD = $(call quoted,$(value APP)) $(call option,rpc-threads,RPC_THREADS) \
	$(call option,enclave-size,ENCLAVE_SIZE)
MODES = native,direct$(if $(filter-out 0 no false,$(SGX)),$(comma)sgx)
# One worker more than there are cores fills the time in which tests wait. Each worker starts with
# a run of neighbouring tests, so that the servers and other fixtures of a file are set up once.
PYTEST = .venv/bin/pytest --numprocesses $$(($$(nproc) + 1)) --maxprocesses 4 --dist worksteal

.PHONY: help setup app run profile sweep tune report study notebook hardware-check install-gramine \
	lint check test

help: ## This list
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 18
	@echo 'Variables: APP SGX RPC_THREADS ENCLAVE_SIZE RUNS PROFILE OUT NAME DIR, and ARGS for any other option'

setup: ## Install what is missing, and make .venv/bin/exitcost
	@harness/setup.sh run

app:
	@harness/setup.sh run $(call quoted,$(value APP))

run: app ## Time APP natively and under gramine-direct; with SGX=1, in an enclave too
	@$(EXITCOST) run $(WORKLOAD) --mode $(MODES) $(COMMON)

profile: app ## Show what causes the cost of APP, with a flame graph
	@$(EXITCOST) profile $(WORKLOAD) $(call option,profile,PROFILE) $(call option,out,OUT) $(ARGS)

sweep: app ## Time APP over lists of RPC_THREADS and ENCLAVE_SIZE
	@$(EXITCOST) sweep $(WORKLOAD) $(COMMON)

tune: app ## Find and prove faster settings for APP
	@$(EXITCOST) tune $(WORKLOAD) $(COMMON)

report: setup ## Write the HTML report of DIR (default: results)
	@$(EXITCOST) report $(call quoted,$(or $(value DIR),results)) $(ARGS)

study: setup ## Rerun the published studies, or only NAME
	@harness/setup.sh study
	@$(EXITCOST) study $(NAME) $(COMMON)

notebook: ## Open the notebooks on loopback, on DIR or else the sample
	@harness/setup.sh notebook
	@$(if $(DIR),EXITCOST_RESULTS="$$(realpath $(call quoted,$(value DIR)))") \
		.venv/bin/jupyter lab --ip=127.0.0.1 --notebook-dir=analysis $(ARGS)

hardware-check: setup ## On an SGX machine: its profile, and the error of predictions
	@harness/setup.sh run redis
	@$(EXITCOST) hardware-check $(COMMON)

install-gramine: setup ## Fetch Gramine's binary package, with no need for root
	@$(EXITCOST) install-gramine $(ARGS)

lint:
	@harness/setup.sh test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache --no-logo

check: lint ## Lint, check types and layers, and run the tests that start no process
	$(PYTEST) --quick -rfE $(ARGS)

test: lint ## Lint, check types and layers, and run all tests
	$(PYTEST) $(ARGS)
