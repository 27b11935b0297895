# The matrix of hosts and distributions. It takes hours, so CI leaves it out.

# make test-hosts ONLY='intel fedora' runs those rows.
.PHONY: test-hosts
test-hosts:
	@tools/dev/build/packages.sh build test image hosts
	@+$(SUBMAKE) $(E2E_NEEDS)
	@tests/hosts/run.sh $(BUILD) $(ONLY)
