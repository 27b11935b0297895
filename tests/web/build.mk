# The web page in Chromium, and the examples of docs/serve.md. They need Node.js 20 or later, and pip.

WEB_TEST_NEEDS := web $(BUILD)/tests/clients/python

.PHONY: web-crowd
web-crowd:
	@tools/dev/build/packages.sh $(PACKAGE_GROUPS) test web
	@+$(SUBMAKE) $(E2E_NEEDS) web
	@TINYVM_TEST_BUILD=$(BUILD) node tests/web/crowd.mjs
