/* flood MIB writes that much to stdout from one buffer, as iperf3 does to its socket. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static char block[128 * 1024];
	size_t left_bytes = argc == 2 ? strtoul(argv[1], NULL, 10) << 20 : 0;

	/* Not zeros, which a snapshot would leave out. */
	memset(block, 'x', sizeof(block));
	while (left_bytes) {
		ssize_t done = write(STDOUT_FILENO, block,
				     left_bytes < sizeof(block) ? left_bytes : sizeof(block));

		if (done < 0)
			return EXIT_FAILURE;
		left_bytes -= (size_t)done;
	}
	return argc == 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
