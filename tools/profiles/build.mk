# The shipped profiles, and the script behind `allow-mirrors`.

PROFILES := $(patsubst tools/profiles/%,$(SHARE)/profiles/%,$(wildcard tools/profiles/*.ini))
PRODUCTS += $(PROFILES) $(LIBEXEC)/host-mirrors

$(SHARE)/profiles/%: tools/profiles/%
	$(call say,CP)install -D -m 644 $< $@

$(LIBEXEC)/host-mirrors: tools/profiles/host-mirrors.sh
	$(call say,CP)install -D $< $@
