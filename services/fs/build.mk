# Static, because it starts with every sandbox that has a share.
$(eval $(call program,$(LIBEXEC)/tinyvm-fs,$(wildcard services/fs/*.c),-static-pie))
$(eval $(call confined,services/fs/main.c,services/fs/syscalls.def))
$(eval $(call confined,services/fs/jail.c,services/fs/owners_syscalls.def))
