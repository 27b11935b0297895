# tinyvm-import, a program of its own so that its libraries add nothing to any other's start-up.

$(eval $(call program,$(LIBEXEC)/tinyvm-import,$(wildcard services/import/*.c), \
	-pie -larchive -lext2fs -lcom_err -ljansson -lcrypto -lz))
$(eval $(call confined,services/import/main.c,services/import/syscalls.def))
