# Kernels that are not ours: Debian's, and one of Firecracker's, which FIRECRACKER_KERNEL names.

STOCK_DEBIAN := $(BUILD)/tests/kernels

$(STOCK_DEBIAN)/images/debian: tests/kernels/debian.sh | $(BIN)/tinyvm $(LIBEXEC)/tinyvm-import $(GUEST_PROGRAMS)
	@tools/dev/build/packages.sh image
	$(call say,IMG)$< $(BIN)/tinyvm $(STOCK_DEBIAN) $(GUEST_PROGRAMS)

# ONLY works as for `make e2e`.
.PHONY: test-kernels
test-kernels: all $(BUILD)/tests/guest.img $(STOCK_DEBIAN)/images/debian
	@TINYVM_TEST_STOCK_DEBIAN=$(abspath $(STOCK_DEBIAN)) TINYVM_TEST_FIRECRACKER=$$(command -v firecracker) \
		TINYVM_TEST_FIRECRACKER_KERNEL=$(abspath $(FIRECRACKER_KERNEL)) \
		tests/e2e/run.sh $(BUILD) tests/kernels $(ONLY)
