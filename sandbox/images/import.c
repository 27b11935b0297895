/* Imports and pulls images: runs tinyvm-import, and gives what it made a name. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/spawn.h"
#include "contracts/import_proto.h"
#include "sandbox/images/image_store.h"
#include "sandbox/settings/config.h"
#include "sandbox/settings/install.h"

#define DEFAULT_DISK_BYTES (16 * GIB)
#define TRANSPORT "docker://"

struct import {
	const char *kind, *source; /* the request's key, and its value */
	const tinyvm_config *config;
	tinyvm_image_progress_fn *progress;
	void *context;
};

/*
 * The importer reads hostile archives, so it gets only the variables that its programs need. For a
 * pull those are skopeo's, and those of the usual helpers that hold registries' credentials.
 */
static bool is_needed(const char *pair, bool pulling)
{
	static const char *const starts[] = {
		"HOME=",
		"USER=",
		"TMPDIR=",
		"XDG_",
		"SSL_CERT_",
		"HTTP_PROXY=",
		"HTTPS_PROXY=",
		"NO_PROXY=",
		"http_proxy=",
		"https_proxy=",
		"no_proxy=",
		"REGISTRY_AUTH_FILE=",
		"REGISTRIES_CONFIG_PATH=",
		"CONTAINERS_",
		"DOCKER_",
		"DBUS_SESSION_BUS_ADDRESS=",
		"GNUPGHOME=",
		"GPG_TTY=",
		"PASSWORD_STORE_",
		"AWS_",
		"AZURE_",
		"CLOUDSDK_",
		"GOOGLE_APPLICATION_CREDENTIALS=",
	};

	for (size_t i = 0; pulling && i < ARRAY_SIZE(starts); i++) {
		if (!strncmp(pair, starts[i], strlen(starts[i])))
			return true;
	}
	return !strncmp(pair, "PATH=", strlen("PATH="));
}

static int write_request(const struct import *import, const char *prefix, struct error *err)
{
	bool is_pull = !strcmp(import->kind, "reference");
	const tinyvm_context *context = config_context(import->config);
	AUTO_CLOSE int fd = memfd_create("request", MFD_CLOEXEC);
	AUTO_RECORD struct record request = {0};
	AUTO_SPEC struct spec spec = {0};
	char path[PATH_MAX];

	bool is_path = !is_pull && strcmp(import->source, "-") != 0;

	if (spec_parse(&spec, import->config, err) < 0 ||
	    (is_path && context_path(context, import->source, path, err) < 0))
		return -1;
	record_add(&request, RECORD_TEXT, import->kind, is_path ? path : import->source);
	record_add(&request, RECORD_TEXT, "prefix", prefix);
	record_add_number(&request, "disk-size",
			  spec.disk_bytes ? spec.disk_bytes : DEFAULT_DISK_BYTES);
	if (spec.tag)
		record_add(&request, RECORD_TEXT, "tag", spec.tag);
	if (spec.insecure)
		record_add_switch(&request, "insecure", true);
	for (char *const *pair = context_environment(context); *pair; pair++) {
		if (is_needed(*pair, is_pull))
			record_add(&request, RECORD_ITEM, "environment", *pair);
	}
	if (fd < 0 || request.entries.failed ||
	    io_write_all(fd, buf_data(&request.entries), buf_size(&request.entries)) < 0)
		return error_sys(err, "cannot start tinyvm-import");
	return take_fd(&fd);
}

static int follow(const struct import *import, int report_fd, struct error *err)
{
	struct import_report report = {.stage = IMPORT_UNPACKING};
	ssize_t got;

	do {
		while ((got = recv(report_fd, &report, sizeof(report), 0)) < 0 && errno == EINTR)
			;
		/* Also at the end, which a Ctrl-C that reached the importer too may have caused. */
		if (import->progress &&
		    import->progress(import->context,
				     report.stage == IMPORT_DOWNLOADING ? "downloading"
									: "unpacking",
				     report.done_bytes, report.total_bytes))
			return error_set(err, ECANCELED, "it was interrupted");
	} while (got == sizeof(report) && report.stage != IMPORT_ENDED);
	if (got != sizeof(report))
		return error_set(
			err, EIO,
			"tinyvm-import crashed or was killed; check the source and try again");
	report.error[sizeof(report.error) - 1] = '\0';
	error_decode(err, report.error, EIO);
	return err->code ? -1 : 0;
}

static int make_image(const struct import *import, int work_fd, struct error *err)
{
	char prefix[PATH_MAX];
	AUTO_CLOSE int request_fd =
		install_prefix(prefix, err) < 0 ? -1 : write_request(import, prefix, err);
	int ends[2];

	if (request_fd < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start tinyvm-import");
	const int fds[] = {strcmp(import->source, "-") ? -1 : STDIN_FILENO,
			   -1,
			   -1,
			   [IMPORT_REPORT_FD] = ends[1],
			   [IMPORT_REQUEST_FD] = request_fd,
			   [IMPORT_WORK_FD] = work_fd};
	pid_t pid = spawn_helper(prefix, (const char *[]){"tinyvm-import", NULL}, fds,
				 ARRAY_SIZE(fds), err);

	close(ends[1]);
	int result = pid < 0 ? -1 : follow(import, ends[0], err);

	shutdown(ends[0], SHUT_RDWR);
	close(ends[0]);
	spawn_reap(pid);
	return result;
}

static tinyvm_record *store_image(const struct import *import, const char *name, const char *verb,
				  struct error *err)
{
	char stored[IMAGE_NAME_MAX_BYTES + 1];
	const tinyvm_context *context = config_context(import->config);
	struct image_work work;
	struct store store;

	if (image_store_name(name, stored, err) < 0 || context_home(context, store.home, err) < 0)
		return NULL;
	int result = image_work_begin(&store, &work, err);

	if (!result)
		result = make_image(import, work.dir_fd, err);
	if (!result && (renameat(work.dir_fd, IMPORT_RESULT, work.images_fd, stored) < 0 ||
			fsync(work.images_fd) < 0))
		result = error_sys(err, "cannot store the image in %s", store.home);
	image_work_end(&work);
	if (!result)
		return tinyvm_image_inspect_in(context, stored, err);
	if (err->code == ENOSPC || err->code == EDQUOT)
		error_set(err, ENOSPC,
			  "the disk is full; make room in %s, or set TINYVM_HOME to another place",
			  store.home);
	error_prefix(err, "cannot %s %.200s", verb,
		     strcmp(import->source, "-") ? import->source : "stdin");
	return NULL;
}

tinyvm_record *tinyvm_image_import(const char *source, const char *name,
				   const tinyvm_config *config, tinyvm_image_progress_fn *progress,
				   void *context, struct error *err)
{
	return store_image(&(struct import){"source", source, config, progress, context}, name,
			   "import", err);
}

tinyvm_record *tinyvm_image_pull(const char *reference, const char *name,
				 const tinyvm_config *config, tinyvm_image_progress_fn *progress,
				 void *context, struct error *err)
{
	reference += strncmp(reference, TRANSPORT, strlen(TRANSPORT)) ? 0 : strlen(TRANSPORT);
	char own[IMAGE_NAME_MAX_BYTES + 2];

	if (!*reference || *reference == '-') {
		error_set(err, EINVAL, "'%.200s' is no reference; write one as in debian:12",
			  reference);
		return NULL;
	}
	snprintf(own, sizeof(own), "%.*s", (int)strcspn(basename(reference), "@"),
		 basename(reference));
	for (char *each = own; *each && *each != ':'; each++)
		*each = *each == '.' ? '-' : *each;
	return store_image(&(struct import){"reference", reference, config, progress, context},
			   name ? name : own, "pull", err);
}
