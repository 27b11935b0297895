# The shipped profiles and lists of rules, and the scripts that find package tools' hosts.

SHIPPED := $(wildcard sandbox/project/profiles/*.ini sandbox/project/lists/*)
SHIPPED_FILES := $(SHIPPED:sandbox/project/%=$(SHARE)/%)
SHIPPED_SCRIPTS := $(LIBEXEC)/host-mirrors $(LIBEXEC)/package-urls
PRODUCTS += $(SHIPPED_FILES) $(SHIPPED_SCRIPTS)

$(SHIPPED_FILES): $(SHARE)/%: sandbox/project/%
	$(call say,CP)install -D -m 644 $< $@

$(SHIPPED_SCRIPTS): $(LIBEXEC)/%: sandbox/project/profiles/%.sh
	$(call say,CP)install -D $< $@
