# Tests of making images. They boot no guest, so they run on this machine whatever it is.

.PHONY: test-image
test-image: $(BIN)/tinyvm $(LIBEXEC)/tinyvm-import $(LIBEXEC)/tinyvm-keeper $(LIB)/libtinyvm.so \
	 $(SHARE)/images/busybox.img
	@SUITES=image tests/run.sh $(BUILD)
