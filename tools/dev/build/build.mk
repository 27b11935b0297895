# The guest kernels and the root images.

export KERNEL_ARCH := $(ARCH)
FRAGMENTS_default := base $(ARCH) default hardening
FRAGMENTS_min := base $(ARCH) min
FRAGMENTS_containers := $(FRAGMENTS_default) containers

# $(eval $(call kernel,NAME)) builds one from FRAGMENTS_NAME.
define kernel
$(SHARE)/kernels/$(1)/vmlinux: $(FRAGMENTS_$(1):%=guest-kernel-config/%.config) tools/dev/build/kernel.sh \
		tools/dev/build/skip_padding.c $(if $(KERNEL_SOURCE),FORCE)
	$$(call say,KERN)tools/dev/build/kernel.sh $$(@D) $$(filter %.config,$$^)
endef

$(foreach name,default min containers,$(eval $(call kernel,$(name))))
PRODUCTS += $(SHARE)/kernels/default/vmlinux $(SHARE)/kernels/min/vmlinux

# A third kernel would add minutes to every first build. Once built, it is kept up to date.
PRODUCTS += $(wildcard $(SHARE)/kernels/containers/vmlinux)
containers-kernel: $(SHARE)/kernels/containers/vmlinux

.PHONY: FORCE containers-kernel
include tools/dev/build/images.mk
