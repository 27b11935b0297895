# tinyvm-tar, a program of its own so that libarchive adds nothing to any other's start-up.

$(eval $(call program,$(LIBEXEC)/tinyvm-tar,$(wildcard services/tar/*.c),-pie -larchive))
$(eval $(call confined,services/tar/main.c,services/tar/syscalls.def))
