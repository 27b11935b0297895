/*
 * What is known of a container between two commands. Its status is never stored: it follows from
 * whether the stand-in lives, so it stays true whatever is killed.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/dir.h"
#include "common/io.h"
#include "tools/runtime/runtime.h"

#define STATE_FILE "state.json"
/* No id begins with a dot. */
#define HOME ".tinyvm"
#define TEMPLATES "/var/cache/tinyvm-runtime"

const char *state_path(const char *id, const char *file, char path[PATH_MAX])
{
	if (snprintf(path, PATH_MAX, "%s/%s/%s", arguments.root, id, file) >= PATH_MAX)
		*path = '\0';
	return path;
}

static int store(const char *id, const char *file, const json_t *value, struct error *err)
{
	char path[PATH_MAX], passing[PATH_MAX];
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);
	AUTO_CLOSE int fd = open(state_path(id, "new", passing),
				 O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (!text || fd < 0 || io_write_all(fd, text, strlen(text)) < 0 ||
	    rename(passing, state_path(id, file, path)) < 0)
		return error_sys(err, "cannot write %s", passing);
	return 0;
}

int state_store(const json_t *state, struct error *err)
{
	return store(member_text(state, "id"), STATE_FILE, state, err);
}

static int make_root(struct error *err)
{
	static char absolute[PATH_MAX];

	snprintf(absolute, sizeof(absolute), "%s/", arguments.root);
	for (char *slash = strchr(absolute + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(absolute, 0700);
		*slash = '/';
	}
	if (!realpath(arguments.root, absolute))
		return error_sys(err, "cannot keep state in %s", arguments.root);
	arguments.root = absolute;
	return 0;
}

/*
 * --root is in memory, where a template would be charged to the pod that made it for as long as it
 * lasts. If this fails, the first start says that it is cold, and why.
 */
static void keep_templates_on_disk(void)
{
	char path[PATH_MAX];

	mkdir(TEMPLATES, 0700);
	mkdir(state_path(HOME, "", path), 0700);
	(void)!symlink(TEMPLATES, state_path(HOME, "templates", path));
}

json_t *state_begin(const char *id, const char *bundle, const json_t *spec, struct error *err)
{
	char path[PATH_MAX], when[32];
	struct tm parts;

	if (make_root(err) < 0)
		return NULL;
	keep_templates_on_disk();
	if (mkdir(state_path(id, "", path), 0700) < 0) {
		error_sys(err,
			  errno == EEXIST ? "a container with id %s exists"
					  : "cannot keep state for %s",
			  id);
		return NULL;
	}
	strftime(when, sizeof(when), "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
	AUTO_JSON json_t *state =
		json_pack("{ss so ss ss sO*}", "id", id, "bundle", json_of_text(bundle), "pod",
			  spec_pod(spec) ? spec_pod(spec) : id, "created", when, "annotations",
			  spec_at(spec, "annotations"));

	if (store(id, STATE_CONFIG, spec, err) == 0 && store(id, STATE_FILE, state, err) == 0)
		return json_incref(state);
	dir_delete(AT_FDCWD, path);
	return NULL;
}

json_t *state_load(const char *id, struct error *err)
{
	char path[PATH_MAX];
	AUTO_JSON json_t *state =
		strchr(id, '/') ? NULL : json_read_file(state_path(id, STATE_FILE, path), err);

	if (member_text(state, "id") && member_text(state, "pod"))
		return json_incref(state);
	/* Engines look for these words. */
	error_set(err, ENOENT, "container %s does not exist", id);
	return NULL;
}

json_t *state_spec(const json_t *state, struct error *err)
{
	char path[PATH_MAX];

	return json_read_file(state_path(member_text(state, "id"), STATE_CONFIG, path), err);
}

/* Tells a process from every other that has had its pid, in this boot or another. */
static json_t *describe_birth(pid_t pid)
{
	AUTO_BUF struct buf stat = {0}, boot = {0};
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	if (io_read_file(AT_FDCWD, path, 4 * KIB, &stat) < 0 || !buf_size(&stat) ||
	    io_read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &boot) < 0)
		return NULL;
	const char *field = strrchr((const char *)buf_data(&stat), ')');

	/* proc(5): the 22nd is its start time. */
	for (int number = 2; field && number < 22; number++)
		field = strchr(field + 1, ' ');
	return field ? json_sprintf("%.36s %llu", buf_data(&boot), strtoull(field, NULL, 10))
		     : NULL;
}

void state_set_stand_in(json_t *state, pid_t pid)
{
	json_object_set_new(state, "pid", json_integer(pid));
	json_object_set_new(state, "birth", describe_birth(pid));
}

int state_open_stand_in(const json_t *state)
{
	pid_t pid = (pid_t)member_number(state, "pid");
	AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_open, pid, 0);
	AUTO_JSON json_t *birth = fd < 0 ? NULL : describe_birth(pid);

	if (!json_equal(birth, json_object_get(state, "birth")) ||
	    poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0))
		return -1;
	return take_fd(&fd);
}

const char *state_status(const json_t *state)
{
	AUTO_CLOSE int fd = state_open_stand_in(state);
	const char *id = member_text(state, "id");
	char path[PATH_MAX];

	if (fd < 0)
		return "stopped";
	if (!member_is_true(state, "is_created"))
		return "creating";
	if (access(state_path(id, STATE_START_SOCKET, path), F_OK) == 0)
		return "created";
	return access(state_path(id, STATE_PAUSED, path), F_OK) == 0 ? "paused" : "running";
}

json_t *state_describe(const json_t *state)
{
	const char *status = state_status(state);
	json_int_t pid = strcmp(status, "stopped") ? member_number(state, "pid") : 0;

	return json_pack("{ss ss ss sI ss ss sO*}", "ociVersion", "1.2.0", "id",
			 member_text(state, "id"), "status", status, "pid", pid, "bundle",
			 member_text(state, "bundle"), "created", member_text(state, "created"),
			 "annotations", json_object_get(state, "annotations"));
}

tinyvm_context *state_context(struct error *err)
{
	static tinyvm_context *context;
	char root[PATH_MAX], home[PATH_MAX + sizeof(HOME)];

	snprintf(home, sizeof(home), "%s/" HOME,
		 realpath(arguments.root, root) ? root : arguments.root);
	return context = context ? context : tinyvm_context_new(home, err);
}

/* An id may be longer than a sandbox's name. This is FNV-1a. */
const char *state_vm_name(const json_t *state)
{
	static char name[32];
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (const char *id = member_text(state, "pod"); *id; id++)
		hash = (hash ^ (uint8_t)*id) * UINT64_C(0x100000001b3);
	snprintf(name, sizeof(name), "pod-%016" PRIx64, hash);
	return name;
}

tinyvm *state_open_vm(const json_t *state, struct error *err)
{
	const tinyvm_context *context = state_context(err);

	return context ? tinyvm_open_in(context, state_vm_name(state), err) : NULL;
}
