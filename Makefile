LAB_CACHE ?= /var/cache/nodetend-lab
# Clusters that run at the same time. They mostly wait, so this can exceed the cores.
LABS ?= 4
# FLANNELD is the path of a static flanneld, which nodes then run in place of the stand-in.
export LAB_CACHE FLANNELD
export PATH := $(PATH):$(LAB_CACHE)/tools/bin:$(LAB_CACHE)/servers/usr/bin

CARGO_TEST := cargo test --locked --workspace
SCRIPTS := .ci/run .github/release/* agent/core/tests/simulation/regressions/run tests/lab/lab tests/lab/*.sh tests/lab/zig-cc tests/lab/node/opt/bin/flanneld tests/lab/node/usr/lib/cni/flannel

.PHONY: test test-quick test-long test-slow test-worlds test-vm test-release test-npd check-macos sweep soak fuzz lint image tools demo bench docs examples

test: lint test-quick image
	$(CARGO_TEST) --test scenarios -- --test-threads=$(LABS)

# Needs neither root nor a cluster.
test-quick:
	$(CARGO_TEST) --lib --test suite --test simulation

test-long: test-slow test-worlds test-vm test-release sweep

test-slow: image
	tests/lab/lab install-kubelets
	$(CARGO_TEST) --test scenarios -- --ignored --skip soak:: --skip side_by_side:: --skip virtual_machine --skip release:: --test-threads=$(LABS)

# The scenarios of `make test` once more in each older world. Those in worlds.rs choose their own, and the sweep's sample knows only the default.
test-worlds: image
	LAB_WORLD=debian13 $(CARGO_TEST) --test scenarios -- --skip worlds:: --skip sweep:: --test-threads=$(LABS)
	LAB_WORLD=debian12 $(CARGO_TEST) --test scenarios -- --skip worlds:: --skip sweep:: --test-threads=$(LABS)

# One at a time, since each takes a whole core.
test-vm: image
	tests/lab/lab install-vm
	$(CARGO_TEST) --test scenarios -- --ignored --nocapture --test-threads=1 virtual_machine

# What a tag publishes, as far as one Linux machine can try it.
test-release: image check-macos
	tests/lab/lab build-arm64
	$(CARGO_TEST) --test scenarios -- --include-ignored release::

# NPD is the path of a node-problem-detector binary, with log-counter and health-checker beside it. NPD_SOURCE is its checkout.
test-npd: image
	tests/lab/lab install-vm
	NPD=$(NPD) NPD_SOURCE=$(NPD_SOURCE) $(CARGO_TEST) --test scenarios -- --ignored --nocapture side_by_side::

check-macos:
	tests/lab/lab check-macos

# ONLY picks the mutations whose label holds that text. NODES is how many are tried at once.
sweep: image
	cargo run --quiet --locked --package nodetend-lab --bin sweep -- "$(ONLY)"

soak: image
	$(CARGO_TEST) --test scenarios -- --ignored --nocapture soak::

fuzz:
	PROPTEST_CASES=200000 PROPTEST_RNG_SEED=$$(date +%s) $(CARGO_TEST) --test suite -- no_parser_panics a_quoted_value no_text_without
	SIMULATION_SEEDS=100000 cargo test --locked --profile simulation --package nodetend-core --test simulation -- --nocapture
	agent/core/tests/simulation/regressions/run

lint: tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck --external-sources $(SCRIPTS)
	cargo-deny --locked check --hide-inclusion-graph licenses bans sources
	actionlint .github/workflows/*.yaml
	promtool test rules tests/alerts.test.yaml
	helm lint --quiet manifests --set image=nodetend

tools:
	tests/lab/lab install

image: tools
	tests/lab/lab build-image

demo: image
	cargo run --quiet --locked --package nodetend-lab --bin demo

# PARTS picks from node, kernel, scale, growth, disk, fleet, flood and swarm. NPD and NPD_SOURCE, as for test-npd, add that program to `node`.
bench: image
	NPD=$(NPD) NPD_SOURCE=$(NPD_SOURCE) cargo run --quiet --locked --profile simulation --package nodetend-lab --bin bench -- $(PARTS)

docs:
	UPDATE_DOCS=1 UPDATE_EXPECT=1 $(CARGO_TEST) --test suite -- docs:: golden::

examples: image
	cargo run --quiet --locked --package nodetend-lab --bin snapshots
