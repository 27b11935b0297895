/* In a guest: says "watching", and at the next input prints the longest time that it stood still.
 */
#include <poll.h>
#include <stdio.h>
#include <time.h>

#define TICK_MS 5

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

int main(void)
{
	double longest_ms = 0, last_ms = now_ms();
	int has_input;

	puts("watching");
	fflush(stdout);
	do {
		has_input = poll(&(struct pollfd){0, POLLIN, 0}, 1, TICK_MS);
		double ms = now_ms();

		longest_ms = ms - last_ms > longest_ms ? ms - last_ms : longest_ms;
		last_ms = ms;
	} while (!has_input);
	printf("stalled %.0f ms\n", longest_ms);
	return 0;
}
