# What end-to-end tests need: guest/NAME.c runs in the guest image, and host/NAME.c on the host.

GUEST_PROGRAMS := $(patsubst tests/e2e/guest/%.c,$(OBJ)/overlay/usr/local/bin/%,$(wildcard tests/e2e/guest/*.c))
HOST_PROGRAMS := $(patsubst tests/e2e/host/%.c,$(BUILD)/tests/host/%,$(wildcard tests/e2e/host/*.c))

$(OBJ)/overlay/usr/local/bin/%: tests/e2e/guest/%.c
	@mkdir -p $(@D)
	$(call say,CC)$(GUEST_CC) $(LANGUAGE) $(GUEST_HEADERS) -Wall -O2 -static -s -o $@ $<

$(BUILD)/tests/guest.img: $(GUEST_PROGRAMS) tools/dev/build/busybox-image.sh
	@mkdir -p $(OBJ)/overlay $(BUILD)/tests/host
	$(call say,IMG)tools/dev/build/busybox-image.sh $@ $(OBJ)/overlay

$(BUILD)/tests/host/%: tests/e2e/host/%.c $(LIB)/libtinyvm.so $(BUILD)/include/tinyvm.h
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(LANGUAGE) -I$(BUILD)/include -Wall -O2 -g -o $@ $< -L$(LIB) -ltinyvm \
		-Wl,--as-needed,-rpath,'$$ORIGIN/../../lib' -lseccomp -pthread

E2E_NEEDS := all $(BUILD)/tests/guest.img $(HOST_PROGRAMS)

# make e2e ONLY='test_run terminal' runs the tests whose names contain one of the words.
.PHONY: e2e
e2e: $(E2E_NEEDS)
	@tests/e2e/run.sh $(BUILD) tests/e2e $(ONLY)
