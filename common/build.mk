# Compiles each list of system calls, NAME.def, into the seccomp filter in $(OBJ)/NAME.h.

# The target's headers give the constants, and the result is compiled for this machine.
$(OBJ)/%.seccomp: %.def tools/dev/build/seccomp_compile.c | $(HOST_CHECKED)
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(LANGUAGE) -DRULES='"$<"' -MMD -MP -MF $@.d -MT $@ -E -o $@.i \
		tools/dev/build/seccomp_compile.c && $(BUILD_CC) $(WARNINGS) -o $@ $@.i -lseccomp

$(OBJ)/%.h: $(OBJ)/%.seccomp
	$(call say,BPF)$< >$@

# $(eval $(call confined,SOURCE,LIST)) says that SOURCE includes the filter made from LIST.
define confined
GENERATED_HEADERS += $(OBJ)/$(2:.def=.h)
$(OBJ)/$(1:.c=.o) $(OBJ)/checked/$(1:.c=.o): $(OBJ)/$(2:.def=.h)
endef

$(eval $(call confined,tests/common/confine_test.c,tests/common/confine_syscalls.def))
