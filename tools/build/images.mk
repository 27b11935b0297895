# The root images: BusyBox for `make run` and the tests, Debian for real work.

PRODUCTS += $(SHARE)/images/busybox.img

$(SHARE)/images/busybox.img: tools/build/busybox-image.sh
	$(call say,IMG)$< $@
