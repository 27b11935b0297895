# tinyvm-screen, a confined program of its own because libvterm parses what a guest wrote.

$(eval $(call program,$(LIBEXEC)/tinyvm-screen,$(wildcard services/screen/*.c),-pie -lvterm))
$(eval $(call confined,services/screen/main.c,services/screen/syscalls.def))

$(BUILD)/tests/services/screen/%_test: private SANITIZE += -Wl,--no-as-needed -lvterm
