/* Keeps each sandbox's lease in a file, and a copy of them all in memory. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/random.h>

#include "common/io.h"
#include "tools/serve/serve.h"

#define LEASE_SUFFIX ".lease"
#define FILE_NAME_BYTES (NAME_BYTES + 32)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, admitting = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t was_let_go = PTHREAD_COND_INITIALIZER;
/* By id. */
static json_t *leases, *held;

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
	if (io_read_file(server.directory_fd, file, 4 * MAX_BODY_BYTES, &text) < 0) {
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
	AUTO_CLOSE int fd = openat(server.directory_fd, passing,
				   O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd >= 0 && text && io_write_all(fd, text, strlen(text)) == 0 &&
	    (!syncs || fsync(fd) == 0) &&
	    renameat(server.directory_fd, passing, server.directory_fd, file) == 0 &&
	    (!syncs || fsync(server.directory_fd) == 0))
		return 0;
	error_sys(err, "cannot write the server's file %s", file);
	unlinkat(server.directory_fd, passing, 0);
	return -1;
}

void stored_remove(const char *name, const char *suffix)
{
	char file[FILE_NAME_BYTES];

	snprintf(file, sizeof(file), "%s%s", name, suffix);
	unlinkat(server.directory_fd, file, 0);
}

static void load(const char *file)
{
	struct error err;
	AUTO_JSON json_t *lease = stored_read(file, "", &err);

	if (member_text(lease, "id") && member_text(lease, "token"))
		json_object_set(leases, member_text(lease, "id"), lease);
	else
		fprintf(stderr, "tinyvm: %s is damaged, so its sandbox is not served\n", file);
}

int leases_load(struct error *err)
{
	struct dirent **files;
	int count = scandirat(server.directory_fd, ".", &files, NULL, NULL);

	if (count < 0)
		return error_sys(err, "cannot list the server's directory");
	leases = json_object();
	held = json_object();
	for (int i = 0; i < count; i++) {
		const char *suffix = strrchr(files[i]->d_name, '.');

		if (suffix && !strcmp(suffix, LEASE_SUFFIX))
			load(files[i]->d_name);
		free(files[i]);
	}
	free(files);
	return 0;
}

json_t *lease_find(const char *id, struct error *err)
{
	pthread_mutex_lock(&lock);
	json_t *lease = json_incref(json_object_get(leases, id));

	pthread_mutex_unlock(&lock);
	if (!lease)
		error_set(err, ESRCH, "the sandbox %s was not found", id);
	return lease;
}

json_t *leases_all(void)
{
	json_t *all = json_array(), *lease;
	const char *id;

	pthread_mutex_lock(&lock);
	json_object_foreach (leases, id, lease)
		json_array_append(all, lease);
	pthread_mutex_unlock(&lock);
	return all;
}

/* A running guest does not outlast a power cut, so only a paused one's lease is synced. */
int lease_store(json_t *lease, struct error *err)
{
	const char *id = member_text(lease, "id");

	if (stored_write(id, LEASE_SUFFIX, lease, member_is_true(lease, "is_paused"), err) < 0)
		return -1;
	pthread_mutex_lock(&lock);
	int result = json_object_set_new(leases, id, json_deep_copy(lease));

	pthread_mutex_unlock(&lock);
	return result < 0 ? error_set(err, ENOMEM, "out of memory") : 0;
}

static int check_caps(const json_t *lease, struct error *err)
{
	AUTO_JSON json_t *all = leases_all();
	uint64_t count = 1, memory_mib = (uint64_t)member_number(lease, "memory_mib");

	for (size_t i = 0; i < json_array_size(all); i++) {
		const json_t *other = json_array_get(all, i);

		if (!strcmp(member_text(other, "id"), member_text(lease, "id")))
			continue;
		count++;
		if (!member_is_true(other, "is_paused"))
			memory_mib += (uint64_t)member_number(other, "memory_mib");
	}
	if (count > server.max_sandboxes)
		return error_set(err, EAGAIN, "the server holds at most %" PRIu64 " sandboxes",
				 server.max_sandboxes);
	if (memory_mib > server.max_memory_mib)
		return error_set(err, EAGAIN, "running sandboxes may have %" PRIu64 " MiB in all",
				 server.max_memory_mib);
	return 0;
}

int lease_admit(json_t *lease, struct error *err)
{
	pthread_mutex_lock(&admitting);
	int result = check_caps(lease, err) < 0 ? -1 : lease_store(lease, err);

	pthread_mutex_unlock(&admitting);
	return result;
}

void lease_drop(const char *id)
{
	stored_remove(id, LEASE_SUFFIX);
	pthread_mutex_lock(&lock);
	json_object_del(leases, id);
	pthread_mutex_unlock(&lock);
}

json_t *lease_hold(const char *id, bool waits, struct error *err)
{
	pthread_mutex_lock(&lock);
	while (waits && json_object_get(held, id))
		pthread_cond_wait(&was_let_go, &lock);
	json_t *lease =
		json_object_get(held, id) ? NULL : json_deep_copy(json_object_get(leases, id));

	if (lease)
		json_object_set_new(held, id, json_true());
	pthread_mutex_unlock(&lock);
	if (!lease)
		error_set(err, ESRCH, "the sandbox %s was not found", id);
	return lease;
}

void lease_let_go(json_t **lease)
{
	if (!*lease)
		return;
	pthread_mutex_lock(&lock);
	json_object_del(held, member_text(*lease, "id"));
	pthread_cond_broadcast(&was_let_go);
	pthread_mutex_unlock(&lock);
	json_decref(*lease);
}
