# The guest kernels and the root images.

FRAGMENTS_default := base $(ARCH) default hardening
FRAGMENTS_min := base $(ARCH) min

# $(eval $(call kernel,NAME)) builds one from FRAGMENTS_NAME.
define kernel
PRODUCTS += $(SHARE)/kernels/$(1)/vmlinux
$(SHARE)/kernels/$(1)/vmlinux: $(FRAGMENTS_$(1):%=guest-kernel-config/%.config) tools/build/kernel.sh \
		$(if $(KERNEL_SOURCE),FORCE)
	$$(call say,KERN)tools/build/kernel.sh $$(@D) $$(filter %.config,$$^)
endef

$(eval $(call kernel,default))
$(eval $(call kernel,min))

.PHONY: FORCE
include tools/build/images.mk
