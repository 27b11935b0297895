# Tests of real programs in the Debian image, Claude Code among them, against mocks.

AGENT_IMAGE := $(BUILD)/tests/agent/debian.img
AGENT_IMAGE_SPARE_BLOCKS := 65536

# The lab sees no holes in the machine's files, so a named sandbox would copy all of rootfs.img.
$(AGENT_IMAGE): rootfs.img
	@mkdir -p $(@D)
	$(call say,IMG)PATH=$$PATH:/usr/sbin:/sbin; cp --sparse=always $< $@ && \
		blocks=$$(resize2fs -P $@ 2>/dev/null | grep -o '[0-9]*$$') && \
		resize2fs -f $@ $$((blocks + $(AGENT_IMAGE_SPARE_BLOCKS))) >/dev/null 2>&1

# ONLY works as for `make e2e`.
.PHONY: test-agent
test-agent: all $(BUILD)/tests/guest.img $(AGENT_IMAGE)
	@TINYVM_TEST_DEBIAN=$(abspath $(AGENT_IMAGE)) tests/e2e/run.sh $(BUILD) tests/agent $(ONLY)
