# `tinyvm web`, and the page. Only the page needs Node.js, so plain `make` leaves it out.

$(eval $(call program,$(LIBEXEC)/tinyvm-web,tools/web/main.c tools/serve/stored.c tools/serve/web/links.c,-pie \
	-linih -ljansson -lcrypto))
$(LIBEXEC)/tinyvm-web: $(LIB)/libtinyvm.a

PAGE := $(SHARE)/page/main.js
NODE_MODULES := node_modules/.package-lock.json

$(NODE_MODULES): package-lock.json
	@tools/dev/build/packages.sh npm
	$(call say,NPM)npm ci --silent && touch $@

$(PAGE): $(wildcard tools/web/page/*) $(NODE_MODULES)
	@install -D -m 644 tools/web/page/index.html $(@D)/index.html
	@install -D -m 644 node_modules/@xterm/xterm/LICENSE $(@D)/xterm.LICENSE
	$(call say,WEB)node_modules/.bin/esbuild tools/web/page/main.ts --bundle --minify --format=esm \
		--target=es2022 --log-level=warning --outdir=$(@D)

.PHONY: web web-demo
web: $(PAGE)

web-demo:
	@tools/dev/build/packages.sh $(PACKAGE_GROUPS)
	@+$(SUBMAKE) all web
	@tools/dev/build/web-demo.sh $(BUILD)
