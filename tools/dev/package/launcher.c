/*
 * Stands in for each dynamic program of the tarball, and runs it with the tarball's own loader and
 * libraries. A program can name its loader only by an absolute path, and the tarball is unpacked
 * anywhere. dist.sh has the layout.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUNDLE "../../lib/tinyvm"
#define LOADER_WORDS 6
#define STATUS_CANNOT_RUN 126

int main(int argc, char **argv)
{
	static char self[PATH_MAX], loader[2 * PATH_MAX], program[2 * PATH_MAX];
	char *slash =
		readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 ? strrchr(self, '/') : NULL;
	char **words = calloc((size_t)argc + LOADER_WORDS, sizeof(*words));

	if (slash && words && argc) {
		const char *name = slash + 1;

		*slash = '\0';
		/* By way of a link, so that the process has the program's name. */
		snprintf(loader, sizeof(loader), "%s/" BUNDLE "/loader/%s", self, name);
		snprintf(program, sizeof(program), "%s/" BUNDLE "/%s", self, name);
		char *first[LOADER_WORDS] = {loader,	"--library-path", "$ORIGIN",
					     "--argv0", argv[0],	  program};

		memcpy(words, first, sizeof(first));
		memcpy(words + LOADER_WORDS, argv + 1, (size_t)(argc - 1) * sizeof(*words));
		execv(loader, words);
	}
	fprintf(stderr, "cannot start %s: %s; unpack tinyvm's tarball again, whole\n",
		*loader ? loader : "a program of tinyvm", strerror(errno));
	free(words);
	return STATUS_CANNOT_RUN;
}
