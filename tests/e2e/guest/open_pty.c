/* Opens both ends of a new pseudo-terminal by name, and prints a word that went through it. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void)
{
	int master = posix_openpt(O_RDWR | O_NOCTTY);
	char line[16] = "";

	if (master < 0 || grantpt(master) < 0 || unlockpt(master) < 0)
		err(1, "/dev/ptmx");
	int slave = open(ptsname(master), O_RDWR | O_NOCTTY);

	if (slave < 0 || write(master, "pty\n", 4) < 0 || read(slave, line, sizeof(line) - 1) < 0)
		err(1, "%s", ptsname(master));
	fputs(line, stdout);
	return 0;
}
