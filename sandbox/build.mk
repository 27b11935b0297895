# libtinyvm, shared and static, and the two programs that it starts itself.

SONAME := libtinyvm.so.0
LIBRARY_SOURCES := $(wildcard $(patsubst %,sandbox/%/*.c,settings state images client project review doctor))
LIBRARY_OBJECTS := $(call objects,$(LIBRARY_SOURCES))
LINK_LIBRARY = $(CC) $(LINK) -shared -Wl,-soname,$(SONAME),--version-script,sandbox/tinyvm.map,-z,defs \
	-o $@ $(filter %.o %.a,$^) -linih -ljansson

$(OBJ)/sandbox.a: $(LIBRARY_OBJECTS)
	$(call say,AR)rm -f $@ && $(AR) rcs $@ $^

$(LIB)/$(SONAME): $(LIBRARY_OBJECTS) $(OBJ)/common.a sandbox/tinyvm.map
	@mkdir -p $(@D)
	$(call say,LD)$(LINK_LIBRARY)

$(LIB)/libtinyvm.so: $(LIB)/$(SONAME)
	$(call say,LN)ln -sf $(SONAME) $@

# One object in which only the public names are global, so that none of ours can clash with a user's.
# It takes in jansson where that has a static form, so that a static link needs only inih.
STATIC_JANSSON = $(filter /%,$(call archives,jansson))
ONLY_PUBLIC := --wildcard --keep-global-symbol='tinyvm_*'
$(LIB)/libtinyvm.a: $(LIBRARY_OBJECTS) $(OBJ)/common.a
	@mkdir -p $(@D)
	$(call say,AR)$(CC) -r -nostdlib -o $(OBJ)/libtinyvm.o $^ $(STATIC_JANSSON) && \
		$(OBJCOPY) $(ONLY_PUBLIC) $(OBJ)/libtinyvm.o && rm -f $@ && $(AR) rcs $@ $(OBJ)/libtinyvm.o

$(BUILD)/include/tinyvm.h: sandbox/tinyvm.h
	$(call say,CP)install -D -m 644 $< $@

PRODUCTS += $(LIB)/libtinyvm.so $(LIB)/libtinyvm.a $(BUILD)/include/tinyvm.h

HELPER_LIBS = $$(call static_if_possible,inih jansson)
$(eval $(call program,$(LIBEXEC)/tinyvm-keeper,$(wildcard sandbox/keeper/*.c),$(HELPER_LIBS)))
$(eval $(call program,$(LIBEXEC)/tinyvm-task,sandbox/task/main.c,$(HELPER_LIBS)))
$(LIBEXEC)/tinyvm-keeper $(LIBEXEC)/tinyvm-task: $(OBJ)/sandbox.a

include sandbox/project/profiles/build.mk
