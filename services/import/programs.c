/* Runs mke2fs, for an empty file system, and skopeo, for transport and credentials. */
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/io.h"
#include "services/import/import.h"

#define DOWNLOADS "download"
#define MAX_OUTPUT_BYTES (16 * MIB)
#define STATUS_MISSING 127
/* Named in full, so that no host's mke2fs.conf adds one that the guest or ext4.c does not know. */
#define FEATURES \
	"none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg," \
	"sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"

static _Noreturn void become(const char *const *argv, int stdout_fd, int stderr_fd, pid_t parent)
{
	static const char *const system_places[] = {"/usr/sbin", "/sbin"};
	char path[PATH_MAX + 64];

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
	    dup2(stdout_fd, STDOUT_FILENO) < 0 || dup2(stderr_fd, STDERR_FILENO) < 0 ||
	    fchdir(IMPORT_WORK_FD) < 0)
		_exit(EXIT_FAILURE);
	/* The tarball's own comes first, since the machine's mke2fs may be BusyBox's. */
	snprintf(path, sizeof(path), "%s/libexec/tinyvm/%s", record_text(&job.request, "prefix"),
		 argv[0]);
	execv(path, (char *const *)argv);
	execvp(argv[0], (char *const *)argv);
	for (size_t i = 0; i < ARRAY_SIZE(system_places); i++) {
		snprintf(path, sizeof(path), "%s/%s", system_places[i], argv[0]);
		execv(path, (char *const *)argv);
	}
	_exit(STATUS_MISSING);
}

static int count_downloads(struct error *err)
{
	DIR *dir = fdopendir(openat(IMPORT_WORK_FD, DOWNLOADS, O_RDONLY | O_CLOEXEC));
	const struct dirent *entry;
	uint64_t size_bytes = 0;
	struct stat info;

	while (dir && (entry = readdir(dir))) {
		if (fstatat(dirfd(dir), entry->d_name, &info, 0) == 0 && S_ISREG(info.st_mode))
			size_bytes += (uint64_t)info.st_size;
	}
	if (dir)
		closedir(dir);
	job.done_bytes = size_bytes;
	return job_charge(&(uint64_t){0}, size_bytes, err);
}

/* Until both pipes end. The reports' timer wakes it. */
static int collect(struct pollfd pipes[2], struct buf *texts[2], struct error *err)
{
	while (pipes[0].fd >= 0 || pipes[1].fd >= 0) {
		bool ready = poll(pipes, 2, -1) > 0;

		for (int i = 0; ready && i < 2; i++) {
			if (pipes[i].revents && (buf_size(texts[i]) > MAX_OUTPUT_BYTES ||
						 buf_read(texts[i], pipes[i].fd, 64 * KIB) <= 0))
				close_fd(&pipes[i].fd);
		}
		if (count_downloads(err) < 0)
			return -1;
	}
	return 0;
}

/* The last line; of skopeo's, the message that it quotes. */
static int explain(const char *program, struct buf *complaints, struct error *err)
{
	while (buf_size(complaints) && complaints->memory[complaints->end - 1] == '\n')
		complaints->end--;
	buf_put_u8(complaints, 0);
	char *text = complaints->failed ? NULL : (char *)buf_data(complaints);
	char *line = text && strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
	char *quoted = line ? strstr(line, "msg=\"") : NULL, *to = line;

	for (char *from = quoted ? quoted + strlen("msg=\"") : NULL; from && *from && *from != '"';
	     from++) {
		from += *from == '\\' && from[1];
		*to++ = *from;
	}
	if (quoted)
		*to = '\0';
	return error_set(err, line && strcasestr(line, strerror(ENOSPC)) ? ENOSPC : EIO,
			 "%s failed: %s", program, line && *line ? line : "it gave no reason");
}

static int run(const char *const *argv, const char *package, struct buf *output, struct error *err)
{
	AUTO_BUF struct buf complaints = {0};
	pid_t parent = getpid(), pid = -1;
	int out[2], errors[2], status = -1;

	if (pipe2(out, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC) < 0 || (pid = fork()) < 0)
		return error_sys(err, "cannot start %s", argv[0]);
	if (!pid)
		become(argv, out[1], errors[1], parent);
	close(out[1]);
	close(errors[1]);
	int result = collect((struct pollfd[]){{out[0], POLLIN, 0}, {errors[0], POLLIN, 0}},
			     (struct buf *[]){output, &complaints}, err);

	if (result < 0)
		kill(pid, SIGKILL);
	waitpid(pid, &status, 0);
	if (result < 0 || !status)
		return result;
	if (WIFEXITED(status) && WEXITSTATUS(status) == STATUS_MISSING)
		return error_set(err, ENOENT, "%s is missing; install the package %s", argv[0],
				 package);
	return explain(argv[0], &complaints, err);
}

int programs_format(int image_fd, struct error *err)
{
	const char *features = FEATURES;
	AUTO_BUF struct buf ignored = {0};

	if (ftruncate(image_fd, (off_t)job.disk_bytes) < 0)
		return error_sys(err, "cannot write the image");
	/* A new file is all zeros, so there is nothing to clear. */
	return run((const char *[]){"mke2fs", "-qF", "-text4", "-Tdefault", "-O", features,
				    "-b4096", "-I256", "-i16384", "-m0", "-Ltinyvm",
				    "-Elazy_itable_init=1,lazy_journal_init=1,nodiscard",
				    IMPORT_RESULT, NULL},
		   "e2fsprogs", &ignored, err);
}

static bool is_on_loopback(const char *reference)
{
	char host[INET_ADDRSTRLEN + 1];
	struct in_addr address;

	snprintf(host, sizeof(host), "%.*s", (int)strcspn(reference, ":/"), reference);
	return strchr(reference, '/') &&
	       (!strcmp(host, "localhost") || (inet_pton(AF_INET, host, &address) == 1 &&
					       ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET));
}

/* skopeo refuses NAME:TAG@DIGEST. As in Docker, the digest alone says which image is meant. */
static void put_source(struct buf *source, const char *reference)
{
	const char *digest = strchrnul(reference, '@');
	const char *tag = *digest ? memrchr(reference, ':', (size_t)(digest - reference)) : NULL;
	/* A colon before the last slash is that of the registry's port. */
	const char *end = tag && !strchr(tag, '/') ? tag : digest;

	buf_printf(source, "docker://%.*s%s", (int)(end - reference), reference, digest);
}

int programs_pull(const char *reference, struct error *err)
{
	bool lax = *record_text(&job.request, "insecure") || is_on_loopback(reference);
	const char *architecture = "--override-arch=" OCI_ARCHITECTURE, *into = "dir:" DOWNLOADS;
	AUTO_BUF struct buf source = {0}, output = {0};
	AUTO_CLOSE int login_fd = -1;

	if (credentials_offer(reference, run, &login_fd, err) < 0)
		return -1;
	put_source(&source, reference);
	const char *from = (const char *)buf_data(&source);

	/* The configuration first, so that another machine's layers are never fetched. */
	if (run((const char *[]){"skopeo", architecture, "inspect", "--config", "--raw", from,
				 lax ? "--tls-verify=false" : NULL, NULL},
		"skopeo", &output, err) < 0 ||
	    manifest_check_config(&output, err) < 0 ||
	    run((const char *[]){"skopeo", architecture, "copy", "--quiet", "--retry-times=3", from,
				 into, lax ? "--src-tls-verify=false" : NULL, NULL},
		"skopeo", &output, err) < 0)
		return -1;
	int fd = openat(IMPORT_WORK_FD, DOWNLOADS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? error_sys(err, "cannot open what skopeo fetched") : fd;
}
