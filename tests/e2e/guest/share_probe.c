/*
 * What needs more than a shell in a share. It works in the current directory.
 *
 *   share_probe lag           makes files, and prints by how many ms the newest was in the future
 *   share_probe socket A B    listens on A, links it to B, and connects to B with and without A
 *   share_probe open N        makes N files and keeps them open, and then reads each back
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static long check(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return result;
}

static void print_lag(void)
{
	double worst_ms = 0;

	for (int i = 0; i < 20; i++) {
		int fd = (int)check(creat("stamp", 0644), "creat");
		struct timespec now;
		struct stat info;

		check(write(fd, "x", 1), "write");
		clock_gettime(CLOCK_REALTIME, &now);
		check(fstat(fd, &info), "fstat");
		close(fd);
		double lag_ms = (double)(info.st_mtim.tv_sec - now.tv_sec) * 1e3 +
				(double)(info.st_mtim.tv_nsec - now.tv_nsec) / 1e6;

		worst_ms = lag_ms > worst_ms ? lag_ms : worst_ms;
	}
	printf("%g\n", worst_ms);
}

static int use_name(const char *name, int (*use)(int, const struct sockaddr *, socklen_t))
{
	struct sockaddr_un address = {AF_UNIX};
	int fd = (int)check(socket(AF_UNIX, SOCK_STREAM, 0), "socket");

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", name);
	check(use(fd, (struct sockaddr *)&address, sizeof(address)), name);
	return fd;
}

static void try_linked_socket(const char *first, const char *second)
{
	check(listen(use_name(first, bind), 8), "listen");
	check(link(first, second), "link");
	use_name(second, connect);
	use_name(first, connect);
	check(unlink(first), "unlink");
	use_name(second, connect);
}

static void hold_open(long count)
{
	int first_fd = -1;
	char name[32];

	for (long i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "%ld", i);
		int fd = (int)check(open(name, O_RDWR | O_CREAT, 0644), name);

		check(write(fd, &i, sizeof(i)), name);
		first_fd = i ? first_fd : fd;
	}
	for (long i = 0, found = -1; i < count; i++) {
		check(pread(first_fd + (int)i, &found, sizeof(found), 0), "pread");
		check(found == i ? 0 : -1, "another file's bytes");
	}
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "lag"))
		print_lag();
	else if (argc == 4 && !strcmp(argv[1], "socket"))
		try_linked_socket(argv[2], argv[3]);
	else if (argc == 3 && !strcmp(argv[1], "open"))
		hold_open(strtol(argv[2], NULL, 10));
	else
		return 2;
	return 0;
}
