/* Writes a file past the page cache and reads it back, printing a byte a round, until stdin ends.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SLOTS 16
#define SLOT_BYTES 65536

static _Alignas(4096) uint64_t wanted[SLOT_BYTES / 8], found[SLOT_BYTES / 8];

static off_t fill(uint64_t round)
{
	for (size_t i = 0; i < SLOT_BYTES / 8; i++)
		wanted[i] = round << 32 | i;
	return (off_t)(round % SLOTS * SLOT_BYTES);
}

int main(void)
{
	int fd = open("/churn", O_RDWR | O_CREAT | O_DIRECT | O_DSYNC, 0600);
	struct pollfd input = {STDIN_FILENO, POLLIN, 0};

	for (uint64_t round = 0; poll(&input, 1, 0) == 0; round++) {
		/* The oldest slot, so that a write that went astray has had time to show. */
		uint64_t earlier = round < SLOTS ? round : round - SLOTS + 1;

		if (pwrite(fd, wanted, SLOT_BYTES, fill(round)) != SLOT_BYTES ||
		    pread(fd, found, SLOT_BYTES, fill(earlier)) != SLOT_BYTES ||
		    write(STDOUT_FILENO, ".", 1) != 1) {
			perror("disk_churn");
			return 1;
		}
		if (memcmp(wanted, found, SLOT_BYTES) != 0) {
			fputs("disk_churn: a block came back changed\n", stderr);
			return 1;
		}
	}
	return 0;
}
