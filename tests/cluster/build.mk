# tinyvm-runtime under the real engines, and in a cluster. Both need root and Debian. ONLY works as for `make e2e`.

.PHONY: test-engines test-cluster
test-engines: all $(BUILD)/tests/guest.img
	@tools/dev/build/packages.sh test engines
	@AS_ROOT=1 LAB=1 tests/e2e/run.sh $(BUILD) tests/cluster $(or $(ONLY),test_engines)

test-cluster: all
	@tools/dev/build/packages.sh test engines
	@TINYVM_TEST_BUILD=$(abspath $(BUILD)) tests/cluster/cluster.sh $(BUILD) \
		python3 -B tests/e2e/main.py tests/cluster $(or $(ONLY),test_kubernetes)
