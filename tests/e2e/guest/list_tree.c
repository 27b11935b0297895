/* Prints a line for everything beneath the working directory, with all that a layer can set. */
#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

static unsigned char data[1 << 16];

static uint64_t hash_of(const char *path)
{
	int fd = open(path, O_RDONLY);
	uint64_t hash = 0;
	ssize_t got;

	while ((got = read(fd, data, sizeof(data))) > 0) {
		for (ssize_t i = 0; i < got; i++)
			hash = (hash ^ data[i]) * 0x100000001b3 + 1;
	}
	if (got < 0)
		err(1, "%s", path);
	close(fd);
	return hash;
}

static void print_attributes(const char *path)
{
	char names[4096];
	ssize_t size_bytes = llistxattr(path, names, sizeof(names));

	if (size_bytes < 0)
		err(1, "%s", path);
	for (const char *name = names; name < names + size_bytes; name += strlen(name) + 1) {
		ssize_t got = lgetxattr(path, name, data, sizeof(data));

		if (got < 0)
			err(1, "%s of %s", name, path);
		printf("%s %s=", path, name);
		for (ssize_t i = 0; i < got; i++)
			printf("%02x", data[i]);
		putchar('\n');
	}
}

static int print_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
	char target[4096] = "";

	(void)kind;
	(void)place;
	if (S_ISLNK(info->st_mode) && readlink(path, target, sizeof(target) - 1) < 0)
		err(1, "%s", path);
	printf("%s mode=%o owner=%u:%u time=%jd.%09ld", path, info->st_mode, info->st_uid,
	       info->st_gid, (intmax_t)info->st_mtim.tv_sec, info->st_mtim.tv_nsec);
	if (!S_ISDIR(info->st_mode))
		printf(" links=%ju device=%jx size=%jd content=%jx%s", (uintmax_t)info->st_nlink,
		       (uintmax_t)info->st_rdev, (intmax_t)info->st_size,
		       (uintmax_t)(S_ISREG(info->st_mode) ? hash_of(path) : 0), target);
	putchar('\n');
	print_attributes(path);
	return 0;
}

int main(void)
{
	return nftw(".", print_entry, 32, FTW_PHYS) != 0;
}
