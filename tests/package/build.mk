# The tests of packaging. They build a clone of their own and start labs, so they run outside one.

.PHONY: test-package
test-package: all
	@tests/bats.sh tests/package
