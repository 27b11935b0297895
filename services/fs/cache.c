/*
 * Grants the guest's cache its time-outs.
 *
 * Every caller is told that it owns every file, but the guest has one cache for all its users. So
 * only one user's answers are cached at a time. Root gives way, since it needs no permission. git
 * does look at the owner of a work tree and of .git, whoever runs it, so those get a lease short
 * enough for another user to wait out.
 */
#include "services/fs/cache.h"

/* The caching user keeps that place until it has been silent this long. */
#define HANDOVER_NS (10 * NS_PER_S)
/* The guest rounds a lease up to a tick and honours it for one more; a tick is at most 10 ms. */
#define SHORT_LEASE_NS 1
#define LEASE_SLACK_NS (25 * NS_PER_MS)
/* Requests in a row from one user that earn a short lease. Users who take turns never wait. */
#define SHORT_LEASE_STREAK 64
/* The coarsest time stamps in use. Within that time a file can change and keep its stamp. */
#define STAMP_GRAIN_S 2
/* Even, so that it matches no file's. */
#define UNKNOWN_STAMP 2

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 29;
}

static uint64_t mix_time(uint64_t hash, struct timespec time)
{
	return mix(mix(hash, (uint64_t)time.tv_sec), (uint64_t)time.tv_nsec);
}

/* Never 0, which stands for nothing cached. */
static uint64_t attr_stamp(const struct stat *st)
{
	return mix_time(mix(mix(0, st->st_ino), (uint64_t)st->st_size), st->st_mtim) | 1;
}

static bool just_changed(const struct stat *st)
{
	return st->st_ctim.tv_sec >= time(NULL) - STAMP_GRAIN_S;
}

static uint64_t data_stamp(const struct stat *st)
{
	return just_changed(st) ? 0 : mix_time(attr_stamp(st), st->st_ctim) | 1;
}

void fs_cache_note_caller(struct fs_request *request)
{
	struct fs_callers *callers = &request->server->callers;
	uint32_t uid = request->header.uid;

	callers->streak =
		uid == callers->last_uid ? MIN(callers->streak + 1, SHORT_LEASE_STREAK) : 0;
	callers->last_uid = uid;
	if (uid == callers->caching_uid || callers->caching_uid == 0 ||
	    request->now_ns - callers->caching_seen_ns > HANDOVER_NS) {
		callers->caching_uid = uid;
		callers->caching_seen_ns = request->now_ns;
	}
}

void fs_cache_note_name(struct fs_node *node)
{
	if (node->parent && !strcmp(node->name, ".git"))
		node->git_checks_owner = node->parent->git_checks_owner = true;
}

uint64_t fs_cache_lease_name(const struct fs_request *request)
{
	const struct fs_server *server = request->server;

	return server->has_true_owners || request->header.uid == server->callers.caching_uid
		       ? FS_CACHE_NS
		       : 0;
}

uint64_t fs_cache_lease_attrs(const struct fs_request *request, struct fs_node *node,
			      const struct stat *st)
{
	uint64_t lease_ns = fs_cache_lease_name(request);

	if (request->now_ns < node->unsettled_end_ns)
		lease_ns = 0;
	/* The guest does not know that a change through one hard link shows through the others. */
	if (st->st_nlink > 1 && !S_ISDIR(st->st_mode) && just_changed(st))
		lease_ns = 0;
	if (lease_ns && node->git_checks_owner && !request->server->has_true_owners)
		lease_ns =
			request->server->callers.streak < SHORT_LEASE_STREAK ? 0 : SHORT_LEASE_NS;
	node->attr_stamp = lease_ns ? attr_stamp(st) : 0;
	node->lease_uid = request->header.uid;
	node->lease_end_ns = lease_ns ? request->now_ns + lease_ns + LEASE_SLACK_NS : 0;
	return lease_ns;
}

void fs_cache_unsettle(const struct fs_request *request, struct fs_node *node)
{
	node->unsettled_end_ns = request->now_ns + FS_CACHE_NS;
}

void fs_cache_note_write(struct fs_node *node)
{
	node->attr_stamp = 0;
	node->data_stamp = 0;
}

void fs_cache_note_restore(struct fs_node *node)
{
	node->attr_stamp = UNKNOWN_STAMP;
	node->data_stamp = 0;
}

/* git opens .git or .git/HEAD before it checks owners, and this is the chance to make it wait. */
static void outwait_other_users(struct fs_request *request)
{
	struct fs_server *server = request->server;

	for (const struct fs_node *node = request->node; node; node = node->parent)
		if (node->git_checks_owner && node->lease_uid != request->header.uid &&
		    node->lease_end_ns > request->now_ns)
			server->hold_until_ns = MAX(server->hold_until_ns, node->lease_end_ns);
}

int fs_cache_open(struct fs_request *request, const struct stat *st)
{
	struct fs_node *node = request->node;
	uint64_t cached = node->data_stamp;
	/* A retry through /proc/self/fd looks nothing up, and must not fail a second time. */
	bool retry = request->now_ns < node->unsettled_end_ns &&
		     node->bounced_pid == request->header.pid;

	/* The reply to an open cannot carry a size, and the old one would cut reads short. */
	if (node->attr_stamp && node->attr_stamp != attr_stamp(st) && !retry) {
		fs_cache_unsettle(request, node);
		node->bounced_pid = request->header.pid;
		return -ESTALE;
	}
	if (!request->server->has_true_owners)
		outwait_other_users(request);
	node->data_stamp = data_stamp(st);
	return cached && cached == node->data_stamp ? FOPEN_KEEP_CACHE : 0;
}
