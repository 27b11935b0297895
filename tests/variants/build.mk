# Variants of the product's programs, which end-to-end tests put in place of the real ones.

VARIANTS := $(BUILD)/tests/host

# probed/: each confined program, linked again with probe.c in front of its call of confine().
CONFINED_PROGRAMS := tinyvm-monitor tinyvm-net tinyvm-fs tinyvm-broker

$(OBJ)/tests/variants/%.o: WARNINGS += -Wno-missing-prototypes
$(VARIANTS)/probed/made: $(OBJ)/tests/variants/probe.o $(CONFINED_PROGRAMS:%=$(LIBEXEC)/%)
	@rm -rf $(@D)
	@+$(MAKE) --no-print-directory LIBEXEC=$(@D) LDFLAGS='-Wl,--wrap=confine $<' \
		$(CONFINED_PROGRAMS:%=$(@D)/%)
	@touch $@

# raced/: the programs that have threads, under ThreadSanitizer.
RACED := $(OBJ)/raced
raced = $(patsubst %.c,$(RACED)/%.o,$(wildcard $(1)))

$(RACED)/%.o: %.c
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(LANGUAGE) -idirafter sandbox -fsanitize=thread -Wno-tsan -O1 -g1 -MMD -MP -c -o $@ $<

$(RACED)/vmm/main.o: $(OBJ)/vmm/syscalls.h
$(RACED)/vmm/restore_filter.o: $(OBJ)/vmm/restore_syscalls.h
$(VARIANTS)/raced/tinyvm-monitor: \
	$(call raced,vmm/*.c vmm/arch/$(ARCH)/*.c devices/*.c tests/variants/unconfined.c)
$(VARIANTS)/raced/embed_crowd: $(call raced,tests/e2e/host/embed_crowd.c $(LIBRARY_SOURCES))
$(VARIANTS)/raced/racy: $(call raced,tests/variants/racy.c)
$(VARIANTS)/raced/%: $(call raced,common/*.c contracts/*.c)
	@mkdir -p $(@D)
	$(call say,LD)$(CC) -fsanitize=thread -Wl,--wrap=confine,--wrap=confine_further,--as-needed -o $@ $^ \
		$(if $(CROSS),-l:liburing.a -l:libfdt.a,-luring $(MONITOR_LIBS_$(ARCH):%=-l%)) -linih -ljansson

VARIANT_PROGRAMS := $(VARIANTS)/probed/made \
	$(addprefix $(VARIANTS)/raced/,tinyvm-monitor embed_crowd racy)
E2E_NEEDS += $(VARIANT_PROGRAMS)
e2e: $(VARIANT_PROGRAMS)
