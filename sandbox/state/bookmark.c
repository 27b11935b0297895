/* Lets `attach` go on where a client stopped. Losing a bookmark only repeats some output. */
#include "sandbox/state/bookmark.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define FILE_BYTES 32

static const char *file_of(uint32_t session, char file[FILE_BYTES])
{
	snprintf(file, FILE_BYTES, STORE_OFFSET_PREFIX "%u", session);
	return file;
}

void bookmark_keep(const struct store *store, uint32_t session, uint64_t offset)
{
	char path[PATH_MAX], file[FILE_BYTES];
	AUTO_CLOSE int dir_fd =
		open(store_path(store, "", path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO_RECORD struct record bookmark = {0};

	record_add_number(&bookmark, "offset", offset);
	store_write_record(dir_fd, file_of(session, file), &bookmark, &(struct error){0});
}

static uint32_t oldest_session(const struct store *store)
{
	char path[PATH_MAX], *end;
	DIR *dir = opendir(store_path(store, "", path));
	uint32_t oldest = 0;

	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		if (strncmp(entry->d_name, STORE_OFFSET_PREFIX, strlen(STORE_OFFSET_PREFIX)) != 0)
			continue;
		uint32_t session =
			(uint32_t)strtoul(entry->d_name + strlen(STORE_OFFSET_PREFIX), &end, 10);

		if (!*end && (!oldest || session < oldest))
			oldest = session;
	}
	if (dir)
		closedir(dir);
	return oldest;
}

bool bookmark_find(const struct store *store, uint32_t *session, uint64_t *offset)
{
	uint32_t wanted = *session ? *session : oldest_session(store);
	AUTO_RECORD struct record bookmark = {0};
	char file[FILE_BYTES];

	if (store_read_record(store, file_of(wanted, file), &bookmark, &(struct error){0}) < 0)
		return false;
	*session = wanted;
	*offset = record_number(&bookmark, "offset");
	return true;
}

void bookmark_drop(const struct store *store, uint32_t session)
{
	char path[PATH_MAX], file[FILE_BYTES];

	unlink(store_path(store, file_of(session, file), path));
}
