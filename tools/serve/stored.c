#include "tools/serve/stored.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/io.h"

#define FILE_NAME_BYTES (NAME_BYTES + 32)
#define MAX_FILE_BYTES (16 * MIB)

int stored_fd = -1;

int stored_open(const char *home, struct error *err)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/serve/", home);
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	stored_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return stored_fd < 0 ? error_sys(err, "cannot keep state in %s", path) : 0;
}

json_t *random_text(const char *prefix, size_t random_bytes)
{
	uint8_t bytes[32];
	char digits[2 * sizeof(bytes) + 1] = "";

	if (random_bytes > sizeof(bytes) || getentropy(bytes, random_bytes) < 0)
		return NULL;
	for (size_t i = 0; i < random_bytes; i++)
		snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
	return json_sprintf("%s%s", prefix, digits);
}

json_t *stored_read(const char *name, const char *suffix, struct error *err)
{
	char file[FILE_NAME_BYTES];
	AUTO_BUF struct buf text = {0};

	snprintf(file, sizeof(file), "%s%s", name, suffix);
	if (io_read_file(stored_fd, file, MAX_FILE_BYTES, &text) < 0) {
		error_sys(err, "cannot read the server's file %s", file);
		return NULL;
	}
	json_t *value = json_loadb((const char *)buf_data(&text), buf_size(&text), 0, NULL);

	if (!value)
		error_set(err, EIO, "the server's file %s is damaged", file);
	return value;
}

int stored_write(const char *name, const char *suffix, const json_t *value, bool syncs,
		 struct error *err)
{
	char file[FILE_NAME_BYTES], passing[32];
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);

	snprintf(file, sizeof(file), "%s%s", name, suffix);
	snprintf(passing, sizeof(passing), ".new-%d", gettid());
	AUTO_CLOSE int fd =
		openat(stored_fd, passing, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd >= 0 && text && io_write_all(fd, text, strlen(text)) == 0 &&
	    (!syncs || fsync(fd) == 0) && renameat(stored_fd, passing, stored_fd, file) == 0 &&
	    (!syncs || fsync(stored_fd) == 0))
		return 0;
	error_sys(err, "cannot write the server's file %s", file);
	unlinkat(stored_fd, passing, 0);
	return -1;
}

void stored_remove(const char *name, const char *suffix)
{
	char file[FILE_NAME_BYTES];

	snprintf(file, sizeof(file), "%s%s", name, suffix);
	unlinkat(stored_fd, file, 0);
}

json_t *stored_list(const char *suffix, struct error *err)
{
	struct dirent **files;
	int count = scandirat(stored_fd, ".", &files, NULL, NULL);

	if (count < 0) {
		error_sys(err, "cannot list the server's directory");
		return NULL;
	}
	json_t *names = json_array();

	for (int i = 0; i < count; i++) {
		const char *file = files[i]->d_name, *dot = strrchr(file, '.');

		if (dot && !strcmp(dot, suffix))
			json_array_append_new(names, json_stringn(file, (size_t)(dot - file)));
		free(files[i]);
	}
	free(files);
	return names;
}
