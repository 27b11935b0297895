# The shipped profiles, and the script behind `allow-mirrors`.

PROFILES := $(patsubst sandbox/project/profiles/%,$(SHARE)/profiles/%,$(wildcard sandbox/project/profiles/*.ini))
PRODUCTS += $(PROFILES) $(LIBEXEC)/host-mirrors

$(SHARE)/profiles/%: sandbox/project/profiles/%
	$(call say,CP)install -D -m 644 $< $@

$(LIBEXEC)/host-mirrors: sandbox/project/profiles/host-mirrors.sh
	$(call say,CP)install -D $< $@
