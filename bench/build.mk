# `make bench`. PARTS selects what is measured, and docs/performance.md lists the other settings.

PARTS ?= boot
BENCH := $(BUILD)/bench
BENCH_NEEDS := $(BENCH)/bench-init $(BENCH)/bench-flood $(BENCH)/pause \
	$(if $(filter all share,$(PARTS)),$(BENCH)/9p/vmlinux)

$(BENCH)/bench-%: bench/%.c
	@mkdir -p $(@D)
	$(call say,CC)$(GUEST_CC) $(LANGUAGE) $(WARNINGS) -Os -static -s -o $@ $<

$(BENCH)/pause: $(call objects,bench/pause.c tools/bench/stats.c) $(LIB)/libtinyvm.a $(OBJ)/common.a
	@mkdir -p $(@D)
	$(call say,LD)$(CC) $(LINK) -o $@ $^ -linih -ljansson -lm

$(BENCH)/9p/vmlinux: $(SHARE)/kernels/default/vmlinux bench/9p.config
	$(call say,KERN)tools/dev/build/kernel.sh $(@D) \
		$(FRAGMENTS_default:%=guest-kernel-config/%.config) bench/9p.config

.PHONY: bench
bench:
	@tools/dev/build/packages.sh build bench
	@$(MAKE) --no-print-directory all $(BENCH_NEEDS)
	@bench/run.sh $(BUILD) $(PARTS)
