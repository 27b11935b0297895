# Tests of today's build on what the last release made. They need git's history, and Debian, which
# is all that the release builds on.

RELEASED_COMMIT := d9bb9eb
# Not in $(OBJ), where the Makefile would take its dependency files for our own.
RELEASED_SOURCE := $(BUILD)/released-$(RELEASED_COMMIT)
RELEASED := $(BUILD)/tests/host/released
RELEASED_PARTS := bin/tinyvm share/tinyvm/initramfs.cpio examples/smallest \
	$(addprefix libexec/tinyvm/tinyvm-,keeper monitor net fs broker import)

$(RELEASED)/bin/tinyvm: tests/released/build.mk
	@git cat-file -e '$(RELEASED_COMMIT)^{commit}' || \
		{ echo 'These tests need the history of the source; run: git fetch --unshallow' >&2; exit 1; }
	@rm -rf $(RELEASED_SOURCE) $(RELEASED) && mkdir -p $(RELEASED_SOURCE) $(RELEASED)
	@git archive $(RELEASED_COMMIT) | tar -x -C $(RELEASED_SOURCE)
	@+$(MAKE) -C $(RELEASED_SOURCE) BUILD=build CFLAGS=-O1 WERROR= $(RELEASED_PARTS:%=build/%) >/dev/null
	$(call say,CP)cd $(RELEASED_SOURCE)/build && cp --parents $(RELEASED_PARTS) $(abspath $(RELEASED))
	@ln -s ../../../../../share/tinyvm/kernels $(RELEASED)/share/tinyvm

# ONLY works as for `make e2e`.
.PHONY: test-released
test-released:
	@tools/dev/build/packages.sh build test
	@+$(SUBMAKE) all $(BUILD)/tests/guest.img $(RELEASED)/bin/tinyvm
	@tests/e2e/run.sh $(BUILD) tests/released $(ONLY)
