/* Prints "ready", and then each inotify event of a directory as a word and a name. */
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	_Alignas(struct inotify_event) char events[4096];
	int fd = inotify_init();
	ssize_t size;

	if (argc != 2 || inotify_add_watch(fd, argv[1], IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE) < 0)
		return 1;
	puts("ready");
	while (fflush(stdout) == 0 && (size = read(fd, events, sizeof(events))) > 0) {
		for (const char *at = events; at < events + size;) {
			const struct inotify_event *event = (const void *)at;

			printf("%s %s\n",
			       event->mask & IN_CREATE	 ? "created"
			       : event->mask & IN_MODIFY ? "modified"
							 : "closed",
			       event->len ? event->name : "");
			at += sizeof(*event) + event->len;
		}
	}
	return 1;
}
