# PostgreSQL, Redis and nginx, from Debian's packages, in images that are laid out as the official ones.

SERVER_IMAGES := $(BUILD)/tests/servers

$(SERVER_IMAGES)/images/nginx: $(wildcard tests/servers/*.sh) | $(BIN)/tinyvm $(LIBEXEC)/tinyvm-import
	@tools/dev/build/packages.sh image
	$(call say,IMG)tests/servers/images.sh $(BIN)/tinyvm $(SERVER_IMAGES)

# ONLY works as for `make e2e`.
.PHONY: test-servers
test-servers: all $(BUILD)/tests/guest.img $(SERVER_IMAGES)/images/nginx
	@TINYVM_TEST_SERVERS=$(abspath $(SERVER_IMAGES))/images tests/e2e/run.sh $(BUILD) tests/servers $(ONLY)
