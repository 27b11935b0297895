# tinyvm-runtime, and the root disk of its VMs: BusyBox and tinyvm-pod.

$(eval $(call program,$(BIN)/tinyvm-runtime,$(wildcard tools/runtime/*.c),\
	$(call static_if_possible,inih jansson seccomp) -pthread))
$(BIN)/tinyvm-runtime: $(LIB)/libtinyvm.a

POD_SOURCES := $(wildcard tools/runtime/guest/*.c) tools/runtime/netlink.c $(addprefix common/,buf.c error.c frame.c io.c text.c)

$(GUEST_OBJ)/pod/sbin/tinyvm-pod: $(patsubst %.c,$(GUEST_OBJ)/%.o,$(POD_SOURCES))
	@mkdir -p $(@D)
	$(call say,LD)$(GUEST_CC) -static -no-pie -s -Wl,--gc-sections -o $@ $^

PRODUCTS += $(SHARE)/images/pod.img
$(SHARE)/images/pod.img: $(GUEST_OBJ)/pod/sbin/tinyvm-pod tools/dev/build/busybox-image.sh
	$(call say,IMG)tools/dev/build/busybox-image.sh $@ $(GUEST_OBJ)/pod

RUNTIME_SETTINGS := $(addprefix $(SHARE)/,containerd.toml runtime-class.yaml)
PRODUCTS += $(RUNTIME_SETTINGS)
$(RUNTIME_SETTINGS): $(SHARE)/%: tools/runtime/%
	$(call say,CP)install -D -m 644 $< $@
