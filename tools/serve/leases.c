/* Keeps each sandbox's lease in a file, and a copy of them all in memory. */
#include <inttypes.h>
#include <pthread.h>

#include "tools/serve/serve.h"

#define LEASE_SUFFIX ".lease"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, admitting = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t was_let_go = PTHREAD_COND_INITIALIZER;
/* By id. */
static json_t *leases, *held;

static void load(const char *id)
{
	struct error err;
	AUTO_JSON json_t *lease = stored_read(id, LEASE_SUFFIX, &err);

	if (member_text(lease, "id") && member_text(lease, "token"))
		json_object_set(leases, member_text(lease, "id"), lease);
	else
		fprintf(stderr, "tinyvm: %s%s is damaged, so its sandbox is not served\n", id,
			LEASE_SUFFIX);
}

int leases_load(struct error *err)
{
	AUTO_JSON json_t *ids = stored_list(LEASE_SUFFIX, err);

	leases = json_object();
	held = json_object();
	for (size_t i = 0; i < json_array_size(ids); i++)
		load(json_string_value(json_array_get(ids, i)));
	return ids ? 0 : -1;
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
