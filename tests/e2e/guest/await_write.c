/* Watches a directory with inotify, says so, and prints the name of the first file written there.
 */
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	union {
		struct inotify_event event;
		char room[sizeof(struct inotify_event) + NAME_MAX + 1];
	} first;
	int fd = inotify_init();

	if (argc != 2)
		errx(2, "usage: await_write DIRECTORY");
	if (fd < 0 || inotify_add_watch(fd, argv[1], IN_CLOSE_WRITE) < 0)
		err(1, "%s", argv[1]);
	puts("watching");
	fflush(stdout);
	if (read(fd, &first, sizeof(first)) < 0)
		err(1, "%s", argv[1]);
	puts(first.event.name);
	return 0;
}
