# The tinyvm command.

$(eval $(call program,$(BIN)/tinyvm,$(wildcard tools/tinyvm/*.c),-static-pie -linih -lm))
$(BIN)/tinyvm: $(OBJ)/sandbox.a
