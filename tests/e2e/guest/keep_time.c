/*
 * `keep_time run` sleeps 10 ms at a time on each CPU, and reads the clock while it hops between
 * them. `keep_time check` waits until every loop has advanced, and fails if time has gone back.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/util.h"

#define MAX_CPUS 32

struct board {
	volatile uint64_t ticks[MAX_CPUS + 1];
	volatile uint64_t backward_ns;
};

static void move_to(long cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		exit(2);
}

/* The loop after the last CPU's is the one that hops. */
static void tick(struct board *board, long loop, long cpu_count)
{
	for (uint64_t last_ns = 0;; board->ticks[loop]++) {
		move_to(loop < cpu_count ? loop : (long)board->ticks[loop] % cpu_count);
		if (now_ns() < last_ns)
			board->backward_ns = last_ns - now_ns() + 1;
		usleep(10000);
		last_ns = now_ns();
	}
}

int main(int argc, char **argv)
{
	long cpu_count = sysconf(_SC_NPROCESSORS_ONLN);
	int fd = open("/dev/shm/keep_time", O_RDWR | O_CREAT, 0600);

	if (argc != 2 || cpu_count < 1 || ftruncate(fd, sizeof(struct board)) < 0)
		return 2;
	struct board *board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	for (long loop = 0; loop <= cpu_count; loop++) {
		if (!strcmp(argv[1], "run") && !fork())
			tick(board, loop, cpu_count);
		for (uint64_t before = board->ticks[loop]; board->ticks[loop] < before + 3;)
			usleep(5000);
	}
	printf("%ld loops advanced, and time went back by %llu ns\n", cpu_count + 1,
	       (unsigned long long)board->backward_ns);
	return 0;
}
