# What an installation has besides the programs, and the targets install, uninstall, deb and dist.

PREFIX ?= /usr/local
MAN := $(BUILD)/share/man
COMPLETION := $(BUILD)/share/bash-completion/completions/tinyvm
NOTICES := $(BUILD)/share/doc/tinyvm/NOTICES
PAGES := $(patsubst docs/%,$(BUILD)/share/doc/tinyvm/%,$(wildcard docs/*.md docs/*.svg docs/*.png))
# The manual comes from running the command, which a cross build cannot do.
ifndef CROSS
PRODUCTS += $(MAN)/man1/tinyvm.1 $(MAN)/man1/tinyvm-lab.1 $(MAN)/man3/libtinyvm.3 $(COMPLETION) \
	$(LIB)/pkgconfig/tinyvm.pc $(NOTICES) $(PAGES)
endif

# Every --help of a program, from which its manual and its completion are made.
$(OBJ)/%.help: $(BIN)/% tools/dev/package/help.sh
	$(call say,GEN)tools/dev/package/help.sh $< >$@
$(OBJ)/tinyvm.help: $(filter $(LIBEXEC)/%,$(PRODUCTS))

# A recipe that runs the awk programs among the prerequisites over the other ones.
generate = $(call say,GEN)mkdir -p $(@D) && awk -v version=$(VERSION) \
	$(addprefix -f ,$(filter %.awk,$^)) $(filter-out %.awk,$^) >$@

$(MAN)/man1/%.1: $(addprefix tools/dev/package/,roff.awk help_to_man.awk) $(OBJ)/%.help tools/dev/package/%.1.in
	$(generate)

$(MAN)/man3/libtinyvm.3: $(addprefix tools/dev/package/,roff.awk header_to_man.awk) sandbox/tinyvm.h \
		tools/dev/package/libtinyvm.3.in
	$(generate)

$(COMPLETION): tools/dev/package/help_to_completion.awk $(OBJ)/tinyvm.help tools/dev/package/completion.bash
	$(generate)

$(LIB)/pkgconfig/tinyvm.pc: tools/dev/package/tinyvm.pc.in Makefile
	$(call say,GEN)mkdir -p $(@D) && sed -e s/@VERSION@/$(VERSION)/ \
		-e 's/@JANSSON@/$(if $(STATIC_JANSSON),, -ljansson)/' $< >$@

$(NOTICES): tools/dev/package/notices.sh tools/dev/package/origin.sh $(SHARE)/kernels/default/vmlinux $(SHARE)/images/busybox.img
	$(call say,GEN)$< $(SHARE)/kernels/default/config $(@D)

$(PAGES): $(BUILD)/share/doc/tinyvm/%: docs/%
	$(call say,CP)install -D -m 644 $< $@

.PHONY: install uninstall deb dist
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)
# A program that is linked statically cannot tell where the library came from, so the installed
# archive is made anew with the prefix in it.
install deb: export RELINK = $(CC) $(filter-out -MMD -MP,$(COMPILE)) -r -nostdlib sandbox/settings/install.c \
	$(filter-out %/install.o,$(LIBRARY_OBJECTS)) $(OBJ)/common.a $(STATIC_JANSSON)

install: all
	@tools/dev/package/install.sh install $(BUILD)

uninstall:
	@tools/dev/package/install.sh uninstall

deb: all web
	@tools/dev/package/deb.sh $(BUILD) $(VERSION)

DIST := $(BUILD)/tinyvm-$(VERSION)-$(ARCH).tar.xz
DIST_PARTS := $(OBJ)/dist/launcher $(OBJ)/dist/libtinyvm.so

$(OBJ)/dist/launcher: tools/dev/package/launcher.c
	@mkdir -p $(@D)
	$(call say,CC)$(GUEST_CC) $(LANGUAGE) $(WARNINGS) -Os -static -s -o $@ $<

$(OBJ)/dist/libtinyvm.so: $(LIBRARY_OBJECTS) $(OBJ)/common.a sandbox/tinyvm.map
	@mkdir -p $(@D)
	$(call say,LD)$(LINK_LIBRARY) -Wl,-rpath,'$$ORIGIN/tinyvm'

dist:
	@tools/dev/build/packages.sh $(PACKAGE_GROUPS) dist
	@+$(SUBMAKE) all web $(DIST_PARTS)
	@tools/dev/package/dist.sh $(BUILD) $(DIST_PARTS) $(DIST)

# `make reference` brings docs/command.md up to date with the option table. A test checks that it is.
.PHONY: reference
reference: $(BIN)/tinyvm $(addprefix $(LIBEXEC)/tinyvm-,bench serve web)
	@tools/dev/package/reference.sh $< docs/command.md >$(OBJ)/command.md && cp $(OBJ)/command.md docs
