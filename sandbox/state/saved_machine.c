/* Writes a saved machine's manifest, and checks its files against it. */
#include "sandbox/state/saved_machine.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/io.h"

#define FORMAT 1
#define PAGE_BYTES (4 * KIB)
#define READ_BYTES (256 * KIB)
#define KEY_BYTES 32
#define HASH_TEXT_BYTES 17
#define SETTINGS_PREFIX "settings."

static const struct {
	const char *name;
	enum {
		ALWAYS,
		ON_REQUEST,
		NEVER
	} hashed;
	bool in_hibernation;
} files[] = {
	{STORE_STATE, ALWAYS, true},	   {STORE_MEMORY, ON_REQUEST, true},
	{STORE_FROZEN, ON_REQUEST, false}, {STORE_BROKER, ALWAYS, false},
	{STORE_BASE, NEVER, false},
};

static const char *key_of(const char *what, const char *file, char key[KEY_BYTES])
{
	snprintf(key, KEY_BYTES, "%s.%s", what, file);
	return key;
}

static const char *hash_text(uint64_t hash, char text[HASH_TEXT_BYTES])
{
	snprintf(text, HASH_TEXT_BYTES, "%016" PRIx64, hash);
	return text;
}

/* Pages of zeros count for nothing, so that it does not matter which of them are holes. */
static int hash_file(int fd, uint64_t size_bytes, uint64_t *sum)
{
	AUTO_FREE uint8_t *data = malloc(READ_BYTES);

	*sum = 0;
	for (uint64_t at = 0; data && at < size_bytes;) {
		off_t found = lseek(fd, (off_t)at, SEEK_DATA);

		if (found < 0 && errno == ENXIO)
			break;
		at = found < 0 ? at : MIN((uint64_t)found, size_bytes) / PAGE_BYTES * PAGE_BYTES;
		size_t step = MIN(size_bytes - at, READ_BYTES);

		if (io_pread_all(fd, data, step, at) < 0)
			return -1;
		for (size_t done = 0; done < step; done += PAGE_BYTES) {
			const uint8_t *page = data + done;
			size_t length = MIN(step - done, PAGE_BYTES);

			if (page[0] || memcmp(page, page + 1, length - 1) != 0)
				*sum += XXH3_64bits_withSeed(page, length, at + done);
		}
		at += step;
	}
	return data ? 0 : -1;
}

static int seal_file(int dir_fd, size_t index, enum saved_kind kind, struct record *manifest)
{
	const char *name = files[index].name;
	bool passing = kind == SAVED_FORK && !strcmp(name, STORE_MEMORY);
	AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
	char key[KEY_BYTES], text[HASH_TEXT_BYTES];
	struct stat info;
	uint64_t hash;

	if (fd < 0 && errno == ENOENT && !strcmp(name, STORE_BROKER))
		return 0;
	if (fd < 0 || fstat(fd, &info) < 0 || (!passing && fsync(fd) < 0))
		return -1;
	record_add_number(manifest, key_of("size", name, key), (uint64_t)info.st_size);
	if (files[index].hashed == NEVER || (kind == SAVED_FORK && files[index].hashed != ALWAYS))
		return 0;
	if (hash_file(fd, (uint64_t)info.st_size, &hash) < 0)
		return -1;
	record_add(manifest, RECORD_TEXT, key_of("hash", name, key), hash_text(hash, text));
	return 0;
}

static const char *hash_record(const struct record *record, char text[HASH_TEXT_BYTES])
{
	return hash_text(XXH3_64bits(buf_data(&record->entries), buf_size(&record->entries)), text);
}

int saved_seal(int dir_fd, enum saved_kind kind, struct record *manifest, struct error *err)
{
	char text[HASH_TEXT_BYTES];

	record_add_number(manifest, "format", FORMAT);
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if ((kind != SAVED_HIBERNATION || files[i].in_hibernation) &&
		    seal_file(dir_fd, i, kind, manifest) < 0)
			return error_sys(err, "cannot store its %s", files[i].name);
	}
	record_add(manifest, RECORD_TEXT, "hash", hash_record(manifest, text));
	return store_write_record(dir_fd, STORE_MANIFEST, manifest, err);
}

int saved_lock(const struct store *store, int flock_operation, struct error *err)
{
	AUTO_CLOSE int fd = store_open_area(store, STORE_SNAPSHOTS, err);

	while (fd >= 0 && flock(fd, flock_operation) < 0) {
		if (errno != EINTR)
			return error_sys(err, "cannot lock the snapshots in %s", store->home);
	}
	return take_fd(&fd);
}

int saved_blame(const struct store *store, struct error *err)
{
	if (store->is_snapshot)
		return error_prefix(err, "snapshot '%s'", store->name);
	char hint[ERROR_TEXT_BYTES];

	snprintf(hint, sizeof(hint), "%s",
		 *err->command_hint ? err->command_hint : error_hint(err));
	error_prefix(err, "sandbox '%s' stays hibernated", store->name);
	return error_for_command(err, "%s%s`tinyvm kill %s` gives up its memory", hint,
				 *hint ? "; " : "", store->name);
}

static int damaged(const struct store *store, const char *file, const char *how, struct error *err)
{
	if (store->is_snapshot)
		error_set(err, EINVAL,
			  "its file '%s' is %s; restore it from a copy, or make the snapshot again",
			  file, how);
	else
		error_set(err, EINVAL, "its file '%s' is %s", file, how);
	return saved_blame(store, err);
}

static int take_settings(const struct record *manifest, tinyvm_config *settings, struct error *err)
{
	struct record_entry entry;

	for (struct reader all = record_reader(manifest); record_next(&all, &entry);) {
		if (strncmp(entry.key, SETTINGS_PREFIX, strlen(SETTINGS_PREFIX)) != 0)
			continue;
		const char *key = entry.key + strlen(SETTINGS_PREFIX);

		if (!option_find(key))
			return error_set(err, ENOTSUP,
					 "it has the setting '%.80s'; use a newer tinyvm", key);
		record_add(&settings->values, entry.kind, key, entry.value);
	}
	return 0;
}

int saved_read(const struct store *store, struct record *manifest, tinyvm_config *settings,
	       struct error *err)
{
	char stored[HASH_TEXT_BYTES], found[HASH_TEXT_BYTES];

	if (store->is_snapshot && !store_has(store, ""))
		return store_report_missing(store, err);
	if (store_read_record(store, STORE_MANIFEST, manifest, err) < 0)
		return -1;
	if (record_number(manifest, "format") > FORMAT) {
		error_set(err, ENOTSUP, "it has format version %.20s; use a newer tinyvm",
			  record_text(manifest, "format"));
		return saved_blame(store, err);
	}
	snprintf(stored, sizeof(stored), "%s", record_text(manifest, "hash"));
	record_remove(manifest, "hash");
	if (strcmp(stored, hash_record(manifest, found)) != 0)
		return damaged(store, STORE_MANIFEST, "damaged", err);
	return take_settings(manifest, settings, err) < 0 ? saved_blame(store, err) : 0;
}

static int check_file(const struct store *store, const struct record *manifest, const char *file,
		      bool contents, struct error *err)
{
	char path[PATH_MAX], key[KEY_BYTES], text[HASH_TEXT_BYTES];
	struct stat info;
	uint64_t hash;

	if (!record_get(manifest, key_of("size", file, key), 0))
		return 0;
	uint64_t size_bytes = record_number(manifest, key);

	if (stat(store_path(store, file, path), &info) < 0)
		return errno == ENOENT ? damaged(store, file, "missing", err)
				       : error_sys(err, "cannot read %s", path);
	if ((uint64_t)info.st_size != size_bytes)
		return damaged(store, file,
			       (uint64_t)info.st_size < size_bytes ? "truncated" : "damaged", err);
	if (!contents)
		return 0;
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || hash_file(fd, size_bytes, &hash) < 0)
		return error_sys(err, "cannot read %s", path);
	if (strcmp(hash_text(hash, text), record_text(manifest, key_of("hash", file, key))) != 0)
		return damaged(store, file, "damaged", err);
	return 0;
}

int saved_check(const struct store *store, const struct record *manifest, bool whole,
		struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (check_file(store, manifest, files[i].name,
			       files[i].hashed == ALWAYS ||
				       (whole && files[i].hashed == ON_REQUEST),
			       err) < 0)
			return -1;
	}
	return 0;
}

int saved_discard(int dir_fd, struct error *err)
{
	/* Were it to come back after a crash, it would pair old memory with a newer disk. */
	if (unlinkat(dir_fd, STORE_MANIFEST, 0) == 0 ? fsync(dir_fd) < 0 : errno != ENOENT)
		return error_sys(err, "cannot delete the sandbox's " STORE_MANIFEST);
	unlinkat(dir_fd, STORE_STATE, 0);
	unlinkat(dir_fd, STORE_MEMORY, 0);
	return 0;
}
