/* Prints random bytes in hex, or fails if the kernel would have to wait for them. */
#include <err.h>
#include <stdio.h>
#include <sys/random.h>

int main(void)
{
	unsigned long long bits;

	if (getrandom(&bits, sizeof(bits), GRND_NONBLOCK) != sizeof(bits))
		err(1, "getrandom");
	printf("%016llx\n", bits);
	return 0;
}
