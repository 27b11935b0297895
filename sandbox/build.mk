# libtinyvm, shared and static, and the keeper.

SONAME := libtinyvm.so.0
LIBRARY_SOURCES := $(wildcard $(patsubst %,sandbox/%/*.c,settings state images client project doctor))
LIBRARY_OBJECTS := $(call objects,$(LIBRARY_SOURCES))
LINK_LIBRARY = $(CC) $(LINK) -shared -Wl,-soname,$(SONAME),--version-script,sandbox/tinyvm.map,-z,defs \
	-o $@ $(filter %.o %.a,$^) -linih

$(OBJ)/sandbox.a: $(LIBRARY_OBJECTS)
	$(call say,AR)rm -f $@ && $(AR) rcs $@ $^

$(LIB)/$(SONAME): $(LIBRARY_OBJECTS) $(OBJ)/common.a sandbox/tinyvm.map
	@mkdir -p $(@D)
	$(call say,LD)$(LINK_LIBRARY)

$(LIB)/libtinyvm.so: $(LIB)/$(SONAME)
	$(call say,LN)ln -sf $(SONAME) $@

# One object in which only the public names are global, so that none of ours can clash with a user's.
$(LIB)/libtinyvm.a: $(LIBRARY_OBJECTS) $(OBJ)/common.a
	@mkdir -p $(@D)
	$(call say,AR)$(CC) -r -nostdlib -o $(OBJ)/libtinyvm.o $^ && \
		$(OBJCOPY) --localize-hidden $(OBJ)/libtinyvm.o && rm -f $@ && $(AR) rcs $@ $(OBJ)/libtinyvm.o

$(BUILD)/include/tinyvm.h: sandbox/tinyvm.h
	$(call say,CP)install -D -m 644 $< $@

PRODUCTS += $(LIB)/libtinyvm.so $(LIB)/libtinyvm.a $(BUILD)/include/tinyvm.h

$(eval $(call program,$(LIBEXEC)/tinyvm-keeper,$(wildcard sandbox/keeper/*.c),$$(call static_if_possible,inih)))
$(LIBEXEC)/tinyvm-keeper: $(OBJ)/sandbox.a

include sandbox/project/profiles/build.mk
