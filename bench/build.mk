# `make bench`. PARTS selects what is measured, and docs/performance.md lists the other settings.

PARTS ?= boot
BENCH := $(BUILD)/bench
BENCH_NEEDS := $(addprefix $(BENCH)/,bench-init bench-flood bench-stall pause serve firecracker_snapshot) \
	$(if $(filter all agent,$(PARTS)),rootfs.img)

$(BENCH)/bench-%: bench/%.c
	@mkdir -p $(@D)
	$(call say,CC)$(GUEST_CC) $(LANGUAGE) $(WARNINGS) -Os -static -s -o $@ $<

$(BENCH)/pause: $(call objects,bench/pause.c bench/peer_api.c tools/bench/stats.c) $(LIB)/libtinyvm.a $(OBJ)/common.a
	@mkdir -p $(@D)
	$(call say,LD)$(CC) $(LINK) -o $@ $^ -linih -ljansson -lm

$(BENCH)/serve: $(call objects,bench/serve.c tools/bench/stats.c) $(LIB)/libtinyvm.a $(OBJ)/common.a
	@mkdir -p $(@D)
	$(call say,LD)$(CC) $(LINK) -o $@ $^ -linih -ljansson -lhttp_parser -lm

# Static like tinyvm, since its own start counts in a restore's time.
$(BENCH)/firecracker_snapshot: $(call objects,bench/firecracker_snapshot.c bench/peer_api.c) $(OBJ)/common.a
	@mkdir -p $(@D)
	$(call say,LD)$(CC) $(LINK) -o $@ $^ -static-pie

.PHONY: bench
bench:
	@tools/dev/build/packages.sh build bench
	@$(MAKE) --no-print-directory all $(BENCH_NEEDS)
	@bench/run.sh $(BUILD) $(PARTS)

# The experiments of the Firecracker paper, which docs/measuring.md describes.
.PHONY: paper
paper:
	@tools/dev/build/packages.sh build bench paper
	@$(MAKE) --no-print-directory all $(BENCH_NEEDS)
	@bench/run.sh $(BUILD) paper
