# tinyvm-lab and its pieces. The agent is static because it starts from an initramfs.

$(eval $(call program,$(LIBEXEC)/lab-relay,$(addprefix tools/lab/,relay.c emulator.c job.c link.c)))
$(eval $(call program,$(LIBEXEC)/lab-agent,$(addprefix tools/lab/,agent.c job.c link.c),-static))

LAB_SCRIPTS := $(LIBEXEC)/lab-fetch $(LIBEXEC)/lab-init
PRODUCTS += $(BIN)/tinyvm-lab $(LAB_SCRIPTS)

$(LAB_SCRIPTS): $(LIBEXEC)/lab-%: tools/lab/%.sh
	$(call say,CP)install -D $< $@

$(BIN)/tinyvm-lab: tools/lab/lab.sh | $(LAB_SCRIPTS) $(LIBEXEC)/lab-relay $(LIBEXEC)/lab-agent
	$(call say,CP)install -D $< $@
