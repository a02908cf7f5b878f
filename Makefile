VERSION := $(shell sed -n 's/^const Release = "\(.*\)"/\1/p' pkg/version/version.go)
IMAGE ?= controlplane:$(VERSION)
ENGINE ?= $(shell docker info >/dev/null 2>&1 && echo docker || echo podman)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

# Compiling Kubernetes takes minutes, so every target keeps to one set of
# compiler flags and shares Go's build cache with the others.
export CGO_ENABLED := 0
STRIP := -ldflags='-s -w'
TEST := go test $(STRIP) -vet=off -timeout 60m $(TEST_FLAGS)
TAGS := browser,containers,interop,packaging

.PHONY: build run demo bench test test-browser lint image test-containers dist test-dist interop clean help

build: ## Build bin/controlplane
	go build $(STRIP) -o bin/controlplane ./cmd/controlplane

run: build ## Start a hub with its data in .controlplane; ARGS adds flags
	bin/controlplane server $(ARGS)

demo: build ## Start a hub with a simulated fleet and a rollout
	hack/demo.sh

bench: build ## Measure the hub under a simulated fleet; ARGS adds flags
	go build $(STRIP) -o bin/bench ./test/bench
	bin/bench $(ARGS)

test: build ## Run the unit and end-to-end tests; needs only Go
	$(TEST) ./...

test-browser: build ## Drive the dashboard in headless Chromium
	$(TEST) -count=1 -tags browser ./test/browser

lint: ## Run go vet and golangci-lint on all code
	go vet -tags $(TAGS) ./...
	golangci-lint run --build-tags $(TAGS) ./...

image: ## Build the image with docker or podman; IMAGE_FLAGS adds flags
	BUILDAH_FORMAT=docker $(ENGINE) build --tag $(IMAGE) $(IMAGE_FLAGS) .

test-containers: build ## Run the image and the charts on a one-node cluster; needs root
	go mod download
	$(TEST) -count=1 -tags containers -exec $(CURDIR)/test/containers/isolate.sh ./test/containers

dist: ## Write archives for PLATFORMS, the charts and checksums to dist
	hack/dist.sh $(VERSION) $(PLATFORMS)

test-dist: ## Run what make dist and go install give in a fresh clone
	$(TEST) -count=1 -tags packaging ./test/packaging

interop: build ## Test against stock OCM; see CONTRIBUTING.md
	$(TEST) -count=1 -tags interop ./test/interop

clean: ## Remove bin and dist
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile
