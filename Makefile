# Builds tinyvm into build/, laid out as it is installed. Each folder's build.mk adds its own part.

VERSION := 0.1.0
NATIVE_ARCH := $(subst aarch64,arm64,$(shell uname -m))
ARCH := $(NATIVE_ARCH)
TRIPLE := $(subst arm64,aarch64,$(ARCH))-linux-gnu
CROSS := $(filter-out $(NATIVE_ARCH),$(ARCH))
BUILD := build$(CROSS:%=/%)
BIN := $(BUILD)/bin
LIB := $(BUILD)/lib
LIBEXEC := $(BUILD)/libexec/tinyvm
SHARE := $(BUILD)/share/tinyvm
OBJ := $(BUILD)/obj

# BUILD_CC compiles the programs that the build itself runs.
BUILD_CC = $(CC)
OBJCOPY := objcopy
ifdef CROSS
include tools/dev/build/cross.mk
endif

# $(call if_accepted,FLAGS) is the flags, unless the compiler or its C library objects to them.
if_accepted = $(shell $(CC) -O2 -Werror $(1) -include features.h -fsyntax-only -x c /dev/null \
	2>/dev/null && echo $(1))

CFLAGS ?= -O2 -g
# KVM's lists end in an array without a size, and we put room for it behind them. A test reads the
# flags from the debug information, where gcc puts them unasked.
FOR_CLANG := $(if $(call if_accepted,-Wgnu),-Wno-gnu-variable-sized-type-not-at-end -grecord-command-line)
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes \
	-Wmissing-prototypes $(if $(WERROR),-Werror)
LANGUAGE := -std=gnu17 -D_GNU_SOURCE -DTINYVM_VERSION='"$(VERSION)"' -I. -I$(OBJ)
# gcc has the last two from version 12.
HARDENING := -fstack-protector-strong -fstack-clash-protection -U_FORTIFY_SOURCE \
	$(or $(call if_accepted,-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3),-D_FORTIFY_SOURCE=2) \
	$(call if_accepted,-ftrivial-auto-var-init=zero)
COMPILE = $(LANGUAGE) $(WARNINGS) $(FOR_CLANG) $(HARDENING) -fPIC -fvisibility=hidden -ffunction-sections \
	-fdata-sections -MMD -MP $(CPPFLAGS) $(CFLAGS)
LINK = -Wl,--gc-sections,-z,relro,-z,now $(LDFLAGS)

# $(call objects,SOURCES) names their objects.
objects = $(patsubst %.c,$(OBJ)/%.o,$(1))

# $(call static_if_possible,LIBRARIES) links them and the C library statically, which saves a program
# the time to load them. Fedora and Arch ship some of them only as shared libraries.
archives = $(shell for name in $(1); do $(CC) $(LDFLAGS) -print-file-name=lib$$name.a; done)
static_if_possible = $(if $(filter lib%,$(call archives,c $(1))),-pie,-static-pie) $(1:%=-l%)

# $(eval $(call program,OUTPUT,SOURCES,LINK FLAGS)) links a program against common/ and contracts/.
define program
PRODUCTS += $(1)
$(1): $(call objects,$(2)) $(OBJ)/common.a
	@mkdir -p $$(@D)
	$$(call say,LD)$$(CC) $$(LINK) -o $$@ $$(filter %.o,$$^) \
		-Wl,--start-group $$(filter %.a,$$^) -Wl,--end-group $(3)
endef

# Starts a recipe line. V=1 shows the commands.
say = $(if $(V),,@printf '  %-4s %s\n' $(1) $@; )

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all programs runnable run test soak lint clean

# Nothing is compiled before the machine is known to have all that the build will need.
NEEDED := musl-gcc cpio mke2fs ini.h liburing.h seccomp.h xxhash.h slirp/libslirp.h openssl/ssl.h \
	http_parser.h archive.h ext2fs/ext2fs.h jansson.h vterm.h zlib.h microhttpd.h wslay/wslay.h
HOST_CHECKED := $(OBJ)/host-checked
$(HOST_CHECKED):
	@tools/dev/build/check-host.sh '$(CC) $(CPPFLAGS) $(CFLAGS)' $(NEEDED) && mkdir -p $(@D) && touch $@

$(OBJ)/%.o: %.c | $(HOST_CHECKED)
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(COMPILE) -c -o $@ $<

COMMON_SOURCES := $(wildcard common/*.c contracts/*.c)
$(OBJ)/common.a: $(call objects,$(COMMON_SOURCES))
	$(call say,AR)rm -f $@ && $(AR) rcs $@ $^

include $(filter-out tests/%,$(wildcard */build.mk services/*/build.mk tools/*/build.mk tools/dev/*/build.mk))
include tests/build.mk $(wildcard tests/*/build.mk)
-include $(shell find $(OBJ) -name '*.d' 2>/dev/null)

all: $(PRODUCTS)
# Everything that is compiled from this tree, without the kernels.
programs: $(filter $(BIN)/% $(LIB)/% $(LIBEXEC)/% %.cpio,$(PRODUCTS))
# What `make run` needs. The kernel comes first, since it takes longest.
runnable: $(SHARE)/kernels/default/vmlinux $(SHARE)/images/busybox.img $(SHARE)/initramfs.cpio \
	$(BIN)/tinyvm $(BIN)/tinyvm-lab $(addprefix $(LIBEXEC)/tinyvm-,keeper monitor net)
$(PRODUCTS): | $(HOST_CHECKED)

# These three install what is missing first, and so build in a make of their own.
SUBMAKE = $(MAKE) --no-print-directory $(if $(V),,-s) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
PACKAGE_GROUPS := build $(if $(CROSS),cross,$(filter arm64,$(ARCH)))

run: export CMD ?= uname -a
run: export IMAGE ?= busybox
run:
	@tools/dev/build/packages.sh $(PACKAGE_GROUPS)
	@+$(SUBMAKE) runnable
	@tools/dev/build/try.sh $(BUILD)

# `soak` runs the same tests at their full counts and sizes.
# With RESUME=1 it leaves out the Python tests that have passed since the last soak began.
soak: export TINYVM_SOAK := 1
soak: export RECORD := $(BUILD)/soak.record
test soak:
	@$(if $(RECORD),$(if $(RESUME),,rm -f $(RECORD)))
	@tools/dev/build/packages.sh $(PACKAGE_GROUPS) test $(filter web,$(SUITES))
	@+$(SUBMAKE) $(E2E_NEEDS) $(UNIT_TESTS) $(if $(filter web,$(SUITES)),$(WEB_TEST_NEEDS))
	@tests/run.sh $(BUILD) $(UNIT_TESTS)

LAYERED_OBJECTS := $(call objects,$(wildcard sandbox/*/*.c)) \
	$(patsubst %.c,$(GUEST_OBJ)/%.o,$(wildcard init/*.c))
lint:
	@tools/dev/build/packages.sh build cross arm64 lint
	@+$(SUBMAKE) $(GENERATED_HEADERS) $(LAYERED_OBJECTS) $(NODE_MODULES)
	@tools/dev/build/layers.sh $(LAYERED_OBJECTS)
	@tools/dev/build/lint.sh $(LANGUAGE) -idirafter sandbox

clean:
	rm -rf $(BUILD)
