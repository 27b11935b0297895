# Tests of real programs in the Debian image, five agents among them, against mocks.

AGENT_ROOT := $(BUILD)/tests/agent/rootfs.img
AGENT_IMAGE := $(BUILD)/tests/agent/debian.img
AGENT_IMAGE_SPARE_BLOCKS := 131072
AGENT_BUN := $(BUILD)/tests/agent/bun

$(AGENT_ROOT): tools/dev/build/debian-image.sh
	@tools/dev/build/packages.sh image
	$(call say,IMG)AGENTS='claude codex gemini opencode copilot' $< $@

$(AGENT_BUN): | $(AGENT_ROOT)
	@mkdir -p $(@D)
	$(call say,NPM)cd $(@D) && package=$$(npm pack --silent @oven/bun-linux-x64) && \
		tar -xmf "$$package" --strip-components=2 package/bin/bun && rm "$$package"

# The lab sees no holes in the machine's files, so a named sandbox would copy all of rootfs.img.
$(AGENT_IMAGE): $(AGENT_ROOT) $(AGENT_BUN)
	@mkdir -p $(@D)
	$(call say,IMG)PATH=$$PATH:/usr/sbin:/sbin; cp --sparse=always $< $@ && \
		blocks=$$(resize2fs -P $@ 2>/dev/null | grep -o '[0-9]*$$') && \
		resize2fs -f $@ $$((blocks + $(AGENT_IMAGE_SPARE_BLOCKS))) >/dev/null 2>&1 && \
		debugfs -w -R 'write $(AGENT_BUN) /usr/local/bin/bun' $@ >/dev/null 2>&1

# ONLY works as for `make e2e`.
.PHONY: test-agent
test-agent: all $(BUILD)/tests/guest.img $(AGENT_IMAGE)
	@TINYVM_TEST_DEBIAN=$(abspath $(AGENT_IMAGE)) tests/e2e/run.sh $(BUILD) tests/agent $(ONLY)
