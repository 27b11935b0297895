# The root images: BusyBox for `make run` and the tests, Debian for real work.

PRODUCTS += $(SHARE)/images/busybox.img

$(SHARE)/images/busybox.img: tools/dev/build/busybox-image.sh
	$(call say,IMG)$< $@

# make cannot see that a setting changed, so naming one asks the script, whose cache knows.
ROOTFS_SETTINGS := PACKAGES AGENTS CLAUDE_VERSION NODE_VERSION IMAGE_SIZE SUITE LOCAL_CA_DIR REFRESH
ROOTFS_NAMED := $(filter-out undefined,$(foreach name,$(ROOTFS_SETTINGS),$(origin $(name))))

.PHONY: rootfs-settings
rootfs.img: tools/dev/build/debian-image.sh $(if $(ROOTFS_NAMED),rootfs-settings)
	@tools/dev/build/packages.sh image
	$(call say,IMG)$< $@
