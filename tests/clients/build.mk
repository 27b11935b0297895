# Other projects' own clients, against tinyvm's servers. They need Node.js 20 or later.

CLIENTS := $(BUILD)/tests/clients

$(CLIENTS)/node_modules: tests/clients/build.mk
	@tools/dev/build/packages.sh npm
	@mkdir -p $(@D)
	$(call say,NPM)npm install --silent --ignore-scripts --prefix $(@D) @modelcontextprotocol/client@2.6.0 && touch $@

# ONLY works as for `make e2e`.
.PHONY: test-clients
test-clients: all $(BUILD)/tests/guest.img $(CLIENTS)/node_modules
	@TINYVM_TEST_CLIENTS=$(abspath $(CLIENTS)) TINYVM_TEST_NODE=$$(node -p process.execPath) \
		tests/e2e/run.sh $(BUILD) tests/clients $(ONLY)
