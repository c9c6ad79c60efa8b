# Any Go from 1.21 on fetches this release by itself.
export GOTOOLCHAIN := go1.27.3

FUZZTIME ?= 20s
PYTHON ?= python3
# An interpreter that already has reference/requirements.txt, to spare making an environment for it.
REFERENCE_PYTHON ?=
# Suites, cases and flags for reference/bench.py.
BENCH ?=
# For dist and gpu-kit: a version in place of the tag or commit. For dist: a list such as "linux/amd64 darwin/arm64".
VERSION ?=
PLATFORMS ?=

DEMO_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
DEMO_FALLBACK := distilbert/distilgpt2
ASMGEN := internal/backend/cpu/kernel/asmgen
LINT_ENV := .cache/lint
REFERENCE_ENV := reference/.venv
BENCH_ENV := .cache/peers
XLA_ENV := .cache/xla
OPENAI_ENV := .cache/openai
CUDA_ENV := .cache/cuda
OLD_CUDA_ENV := .cache/cuda-old
# With linux/amd64 these select every file that has a build constraint, and those all lie in these packages.
LINT_PLATFORMS := darwin/arm64 windows/amd64
CONSTRAINED = $(sort $(dir $(shell grep -rl --include='*.go' '^//go:build' internal)))

.PHONY: build test demo bench gpu-kit dist lint lint-go lint-python generate golden fuzz clean

build:
	go build -o bin/shoal ./cmd/shoal

# The tests of the CPU must not be led to a GPU by device: auto, and no test may use the user's compiled programs.
# The slowest packages start first, so that none is left to run alone at the end.
test:
	CUDA_VISIBLE_DEVICES= SHOAL_XLA_CACHE=off go test ./engine ./train ./internal/selfcheck ./internal/ui/cli ./...

# Capturing the errors of the real run would hide its progress bar, so a failure is explained by a trial of one step.
demo: build
	mkdir -p demo
	cd demo && { test -f finetune.yml || ../bin/shoal init finetune; }
	@cd demo && model=$(DEMO_MODEL) && train() { ../bin/shoal train finetune.yml --overwrite-output-dir --base-model "$$@"; } && \
	train $(DEMO_MODEL) || { \
		test $$? = 1 && \
		train $(DEMO_MODEL) --max-steps 1 --output-dir out/trial 2>&1 | grep -qF 'model $(DEMO_MODEL): ' && \
		echo '$(DEMO_MODEL) cannot be had, so the demo uses $(DEMO_FALLBACK).' && \
		train $(DEMO_FALLBACK) && model=$(DEMO_FALLBACK); \
	} && \
	ask() { ../bin/shoal inference finetune.yml --base-model "$$model" --max-tokens 40 --prompt "$$@"; } && \
	for question in 'What is the capital of Peru?' 'How many legs does a spider have?'; do \
		printf '\n%s\nBefore: ' "$$question" && ask "$$question" --base && \
		printf 'After:  ' && ask "$$question" || exit; \
	done

bench: build $(BENCH_ENV)/installed
	$(BENCH_ENV)/bin/python reference/bench.py bin/shoal $(BENCH)

# A folder to copy to a machine with a GPU, which then needs neither Go nor a network.
gpu-kit:
	go run ./internal/release -version '$(VERSION)' -gpu-kit

dist:
	go run ./internal/release -version '$(VERSION)' -platforms '$(PLATFORMS)'

lint: lint-go lint-python

lint-go: bin/golangci-lint
	CGO_ENABLED=0 GOOS=linux GOARCH=amd64 bin/golangci-lint run
	for p in $(LINT_PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${p%/*} GOARCH=$${p#*/} bin/golangci-lint run $(CONSTRAINED) || exit; \
	done
	cd $(ASMGEN) && "$(CURDIR)/bin/golangci-lint" run

lint-python: $(LINT_ENV)/installed
	$(LINT_ENV)/bin/ruff check .
	$(LINT_ENV)/bin/ruff format --check . --exclude '*.md'
	$(LINT_ENV)/bin/mypy --config-file reference/pyproject.toml reference internal/base/python

# The assembly kernels, and the page that lists the config keys.
generate:
	go generate ./...
	go test ./internal/config -run Doc -update

golden: $(if $(REFERENCE_PYTHON),,$(REFERENCE_ENV)/installed)
	for script in reference/*_golden.py; do $(or $(REFERENCE_PYTHON),$(REFERENCE_ENV)/bin/python) $$script || exit; done

# The go command fuzzes only one target at a time.
fuzz:
	@for pkg in $$(go list ./...); do \
		tests=$$(go test -list '^Fuzz' $$pkg) || exit; \
		for target in $$(echo "$$tests" | grep '^Fuzz'); do \
			echo "$$pkg $$target"; \
			go test $$pkg -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) || exit; \
		done; \
	done

clean:
	rm -rf bin demo dist .cache .mypy_cache .ruff_cache reference/.ruff_cache $(REFERENCE_ENV)

bin/golangci-lint: tools/go.mod tools/go.sum
	go build -C tools -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	touch $@

$(LINT_ENV)/installed: reference/requirements-lint.txt
$(REFERENCE_ENV)/installed: reference/requirements.txt
$(BENCH_ENV)/installed: reference/requirements-bench.txt reference/requirements.txt
$(XLA_ENV)/installed: reference/requirements-xla.txt
$(OPENAI_ENV)/installed: reference/requirements-openai.txt
$(CUDA_ENV)/installed: reference/requirements-cuda.txt
$(OLD_CUDA_ENV)/installed: reference/requirements-cuda-old.txt
$(LINT_ENV)/installed $(REFERENCE_ENV)/installed $(BENCH_ENV)/installed $(XLA_ENV)/installed $(CUDA_ENV)/installed \
$(OLD_CUDA_ENV)/installed $(OPENAI_ENV)/installed:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
