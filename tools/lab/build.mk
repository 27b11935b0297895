# tinyvm-lab and its pieces. The agent is static because it starts from an initramfs.

RELAY_SOURCES := $(addprefix tools/lab/,relay.c emulator.c job.c link.c)
ifdef CROSS
# The relay stays outside the lab, so it is for this machine.
PRODUCTS += $(LIBEXEC)/lab-relay
$(LIBEXEC)/lab-relay: $(RELAY_SOURCES) $(addprefix common/,buf.c error.c frame.c io.c text.c) \
		$(wildcard tools/lab/*.h common/*.h)
	@mkdir -p $(@D)
	$(call say,CC)$(BUILD_CC) $(LANGUAGE) $(WARNINGS) -O1 -o $@ $(filter %.c,$^)
else
$(eval $(call program,$(LIBEXEC)/lab-relay,$(RELAY_SOURCES)))
endif
$(eval $(call program,$(LIBEXEC)/lab-agent,$(addprefix tools/lab/,agent.c job.c link.c),-static))

# QEMU loads it, outside the lab.
PRODUCTS += $(LIBEXEC)/lab-vmrun.so
$(LIBEXEC)/lab-vmrun.so: tools/lab/vmrun.c
	@mkdir -p $(@D)
	$(call say,CC)$(BUILD_CC) $(LANGUAGE) $(WARNINGS) -O2 -fPIC -shared -o $@ $<

LAB_SCRIPTS := $(addprefix $(LIBEXEC)/lab-,apt distribution dnf download fetch host_kernel init pacman)
PRODUCTS += $(BIN)/tinyvm-lab $(LAB_SCRIPTS)

$(LAB_SCRIPTS): $(LIBEXEC)/lab-%: tools/lab/%.sh
	$(call say,CP)install -D $< $@

$(BIN)/tinyvm-lab: tools/lab/lab.sh | $(LAB_SCRIPTS) $(addprefix $(LIBEXEC)/lab-,relay agent vmrun.so)
	$(call say,GEN)sed s/@ARCH@/$(ARCH)/ $< | install -D /dev/stdin $@
