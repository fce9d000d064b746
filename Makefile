# `go test ./...` needs only Go. These targets install what else they need: see docs/testing.md.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c

export BERGWAY_TOOLS ?= $(CURDIR)/.tools
export AWS_EC2_METADATA_DISABLED := true

FUZZTIME ?= 30s
BENCH ?= .
PYTEST_ARGS ?=
PLATFORMS := linux/amd64 linux/arm64 darwin/arm64 windows/amd64

bin := $(BERGWAY_TOOLS)/bin
install := test/interop/install.sh
pyproject := test/interop/pyproject.toml

# The files that match, committed or not, without those that git ignores.
files = $(wildcard $(shell git ls-files --cached --others --exclude-standard -- $(1)))
modules = $(dir $(call files,'go.mod' '*/go.mod'))

# The project's own build tags, so that vet and the linters see the files behind them.
constraints = $(shell git grep --untracked -h '^//go:build' -- '*.go' | grep -oE '[[:alnum:]_.]+' | sort -u)
toolchain_tags = go build go1.% ignore cgo race unix $(subst /, ,$(shell go tool dist list))
tags = $(shell echo $(filter-out $(toolchain_tags),$(constraints)) | tr ' ' ,)

# $(call go_test,FLAGS) runs every Go test. With BERGWAY_SHARED set, a skipped test is a failure.
define go_test
	@$(install) gotestsum
	events=$$(mktemp); trap 'rm -f "$$events"' EXIT; \
	$(bin)/gotestsum --format-hide-empty-pkg --jsonfile "$$events" -- $(1) ./...; \
	if [[ -n $${BERGWAY_SHARED:-} ]] && grep '"Action":"skip".*"Test":' "$$events"; then \
		echo 'no test may be skipped' >&2; exit 1; \
	fi
endef

.PHONY: build check test race lint lint-go lint-python lint-shell interop bench long fuzz cross endurance

build:
	CGO_ENABLED=0 go build -o bergway ./cmd/bergway

check: lint test race

test:
	$(call go_test)

race:
	$(call go_test,-race)

lint: lint-shell lint-python lint-go

lint-go:
	@$(install) golangci-lint
	for module in $(modules); do \
		(cd $$module && go vet -tags '$(tags)' ./... && $(bin)/golangci-lint run --build-tags '$(tags)' ./...); \
	done

lint-python:
	@$(install) python
	$(bin)/ruff check --config $(pyproject) $(call files,'*.py')
	$(bin)/ruff format --check --config $(pyproject) $(call files,'*.py')
	$(bin)/mypy --config-file $(pyproject) $(call files,'*.py' ':!*/test_*.py')

lint-shell:
	@$(install) shellcheck
	$(bin)/shellcheck .ci/run $(call files,'*.sh')

interop:
	@$(install)
	cd test/interop && $(bin)/pytest $(PYTEST_ARGS)

# Go's benchmarks, then each executable file in test/bench.
bench:
	@$(install) python $(basename $(notdir $(wildcard test/interop/components/bench-*.sh)))
	go test -run '^$$' -bench '$(BENCH)' -benchmem -p 1 -timeout 0 ./...
	for script in $(wildcard test/bench/*); do \
		if [[ -f $$script && -x $$script ]]; then PATH="$(bin):$(BERGWAY_TOOLS)/python/bin:$$PATH" $$script; fi; \
	done

long: fuzz cross endurance

# Memory with more tables than the cache holds, and a ten-minute soak.
endurance:
	@$(install) python bench-nginx
	PYTHONPATH=test/interop $(BERGWAY_TOOLS)/python/bin/python test/bench/endurance.py

fuzz:
	git grep --untracked -oE '^func Fuzz[[:alnum:]_]+' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test -C "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) </dev/null; \
	done

cross:
	for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} go build ./...; \
	done
