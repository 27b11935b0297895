# init, built against musl: the kernel copies every byte of it at every boot.

GUEST_OBJ := $(OBJ)/guest
GUEST_CC ?= musl-gcc
# musl brings no kernel headers, so the system's come after its own.
GUEST_HEADERS ?= -idirafter /usr/include/$(TRIPLE) -idirafter /usr/include
GUEST_SHARED := $(addprefix common/,buf dir error frame io loop term_modes text) \
	$(addprefix contracts/,tree_frames tree_receive tree_send)

$(GUEST_OBJ)/%.o: %.c | $(HOST_CHECKED)
	@mkdir -p $(@D)
	$(call say,CC)$(GUEST_CC) $(LANGUAGE) $(WARNINGS) $(GUEST_HEADERS) -Os -fno-builtin-memcpy -fstack-protector-strong \
		-fno-pie -ffunction-sections -fno-asynchronous-unwind-tables -MMD -MP -c -o $@ $<

$(GUEST_OBJ)/root/init: $(patsubst %.c,$(GUEST_OBJ)/%.o,$(wildcard init/*.c) $(GUEST_SHARED:=.c))
	@mkdir -p $(@D)
	$(call say,LD)$(GUEST_CC) -static -no-pie -s -Wl,--gc-sections -o $@ $^

PRODUCTS += $(SHARE)/initramfs.cpio
$(SHARE)/initramfs.cpio: $(GUEST_OBJ)/root/init
	@mkdir -p $(@D)
	$(call say,CPIO)echo init | cpio --quiet -o -H newc -R 0:0 -D $(<D) >$@
