# `make ARCH=arm64` on x86-64: Debian's cross compiler, and libraries unpacked in the user's cache.

ifneq ($(ARCH),arm64)
$(error ARCH=$(ARCH) cannot be built on this machine; leave ARCH out, or on x86-64 use ARCH=arm64)
endif
ifneq ($(filter install deb dist test-hosts lint bench test-unit rootfs.img,$(MAKECMDGOALS)),)
$(error a cross build only makes and runs the programs; leave ARCH out, or use an arm64 machine)
endif

SYSROOT := $(BUILD)/sysroot
BUILD_CC := $(CC)
override CC := $(TRIPLE)-gcc --sysroot=$(SYSROOT)
override AR := $(TRIPLE)-ar
OBJCOPY := $(TRIPLE)-objcopy
GUEST_CC := $(CC) -specs $(BUILD)/musl.specs
GUEST_HEADERS := -idirafter /usr/$(TRIPLE)/include
export BUSYBOX := $(SYSROOT)/bin/busybox
# Only these need the lab's host; the rest test code that is the same on both.
export SUITES := e2e

# make brings an included file up to date before anything else.
include $(BUILD)/sysroot.mk
$(BUILD)/sysroot.mk: tools/dev/build/sysroot.sh tools/dev/build/packages.txt \
		$(if $(wildcard $(SYSROOT)/usr),,$(if $(MAKE_RESTARTS),,FORCE))
	@mkdir -p $(@D) && $< $(SYSROOT)
	@sed -E 's#/usr/(include|lib)/#$(SYSROOT)&#g' $(SYSROOT)/usr/lib/*-musl/musl-gcc.specs \
		>$(BUILD)/musl.specs && touch $@
