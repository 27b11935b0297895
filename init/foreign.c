/* Tells a program or an image of another architecture for what it is. */
#include <elf.h>
#include <fcntl.h>
#include <string.h>

#include "init/init.h"

static const char *name_of(Elf64_Half machine)
{
	if (machine == EM_X86_64)
		return "x86-64";
	return machine == EM_AARCH64 ? "arm64" : "another architecture";
}

int foreign_check(const char *path, const char *what, struct error *err)
{
	/* The linker defines it: init's own header. */
	extern const Elf64_Ehdr own __asm__("__ehdr_start");
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	Elf64_Ehdr header;

	if (fd < 0 || read(fd, &header, sizeof(header)) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine == own.e_machine)
		return 0;
	return error_set(err, ENOEXEC, "%s is for %s; get or build one for %s", what,
			 name_of(header.e_machine), name_of(own.e_machine));
}
