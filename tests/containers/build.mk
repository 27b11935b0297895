# Tests of Docker and other nested sandboxes, in a Debian image that has them.

CONTAINERS_IMAGE := $(BUILD)/tests/containers/debian.img

$(CONTAINERS_IMAGE): tools/dev/build/debian-image.sh
	@tools/dev/build/packages.sh image
	$(call say,IMG)PACKAGES='docker.io bubblewrap chromium' $< $@

# ONLY works as for `make e2e`.
.PHONY: test-containers
test-containers: all containers-kernel $(BUILD)/tests/guest.img $(CONTAINERS_IMAGE)
	@TINYVM_TEST_DEBIAN=$(abspath $(CONTAINERS_IMAGE)) tests/e2e/run.sh $(BUILD) tests/containers $(ONLY)
