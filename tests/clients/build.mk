# Other projects' own clients, against tinyvm's servers. They need Node.js 20 or later, and pip.

CLIENTS := $(BUILD)/tests/clients

$(CLIENTS)/node_modules: tests/clients/build.mk
	@tools/dev/build/packages.sh npm
	@mkdir -p $(@D)
	$(call say,NPM)npm install --silent --ignore-scripts --prefix $(@D) @modelcontextprotocol/client@2.6.0 e2b@2.62.1 && touch $@

$(CLIENTS)/python: E2B := 2.68.0
$(CLIENTS)/older-python: E2B := 2.31.0
$(CLIENTS)/python $(CLIENTS)/older-python: tests/clients/build.mk
	$(call say,PIP)rm -rf $@ && python3 -m pip install --quiet --target $@ e2b==$(E2B)

# ONLY works as for `make e2e`.
.PHONY: test-clients
test-clients: all $(BUILD)/tests/guest.img $(addprefix $(CLIENTS)/,node_modules python older-python)
	@TINYVM_TEST_CLIENTS=$(abspath $(CLIENTS)) \
		TINYVM_TEST_NODE=$$(node -p process.execPath) \
		tests/e2e/run.sh $(BUILD) tests/clients $(ONLY)
