/* embed_files [KEY VALUE]...: the calls on a guest's files, and a stream to one of its ports. */
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "embed.h"

/* More than one frame holds, and no multiple of a frame's size. */
#define LARGE_BYTES 700001
#define ODD_NAME "a \"b\"\n\xff"

static tinyvm *vm;

static void run(const char *script)
{
	expect_end(start_script(vm, script), "", 0);
}

static int put(const char *path, const char *text, unsigned flags, const tinyvm_config *config)
{
	return tinyvm_file_write(vm, path, text, strlen(text), flags, 0, config, &err);
}

static void expect_text(const char *path, const char *text)
{
	size_t size;
	char *found = tinyvm_file_read(vm, path, strlen(text), &size, NULL, &err);

	MUST(found && size == strlen(text) && !strcmp(found, text));
	free(found);
}

static void check_buffers(void)
{
	size_t size;

	MUST_FAIL(put("/d/e/file", "one", 0, NULL) < 0, ENOENT);
	MUST(put("/d/e/file", "a longer one", TINYVM_FILE_PARENTS, NULL) == 0);
	MUST(put("/d/e/file", "one", 0, NULL) == 0);
	MUST(put("/d/e/file", " two", TINYVM_FILE_APPEND, NULL) == 0);
	MUST_FAIL(put("/d/e/file", "three", TINYVM_FILE_NO_REPLACE, NULL) < 0, EEXIST);
	expect_text("/d/e/file", "one two");
	MUST(put("/d/" ODD_NAME, "", 0, NULL) == 0);
	expect_text("/d/" ODD_NAME, "");

	MUST_FAIL(!tinyvm_file_read(vm, "/d/e/file", 6, &size, NULL, &err), EFBIG);
	MUST_FAIL(!tinyvm_file_read(vm, "/d/absent", 9, &size, NULL, &err), ENOENT);
	MUST_FAIL(!tinyvm_file_read(vm, "/d", 9, &size, NULL, &err), EISDIR);
	MUST_FAIL(!tinyvm_file_read(vm, "/d/e/file/x", 9, &size, NULL, &err), ENOTDIR);

	/* Neither waits for the other end of a pipe. */
	run("mkfifo /fifo; mkdir /small; mount -t tmpfs -o size=4k small /small");
	MUST_FAIL(!tinyvm_file_read(vm, "/fifo", 9, &size, NULL, &err), EINVAL);
	MUST(put("/fifo", "x", 0, NULL) < 0);
}

static void check_descriptors(void)
{
	static char sent[LARGE_BYTES], received[LARGE_BYTES];
	int source_fd = memfd_create("source", 0), sink_fd = memfd_create("sink", 0);

	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = (char)(i % 251);
	MUST(pwrite(source_fd, sent, sizeof(sent), 0) == LARGE_BYTES);
	MUST(tinyvm_file_write_fd(vm, "/large", source_fd, 0, 0751, NULL, &err) == LARGE_BYTES);
	run("[ $(stat -c %a:%s /large) = 751:700001 ]");
	MUST(tinyvm_file_read_fd(vm, "/large", LARGE_BYTES, sink_fd, NULL, &err) == LARGE_BYTES);
	MUST(pread(sink_fd, received, sizeof(received), 0) == LARGE_BYTES);
	MUST(!memcmp(sent, received, sizeof(sent)));
	MUST_FAIL(tinyvm_file_write(vm, "/small/x", sent, sizeof(sent), 0, 0, NULL, &err) < 0,
		  ENOSPC);
}

static int mark_entry(void *seen, const tinyvm_file_info *file)
{
	if (!strcmp(file->name, "e") && S_ISDIR(file->mode))
		*(int *)seen += 1;
	else if (!strcmp(file->name, "link") && !strcmp(file->target, "e/file"))
		*(int *)seen += 10;
	else
		*(int *)seen += strcmp(file->name, ODD_NAME) ? 1000 : 100;
	return 0;
}

static void check_stat_and_list(void)
{
	int seen = 0;

	run("ln -s e/file /d/link; chown 12:34 /d/e/file; touch -d @1000000000 /d/e/file");
	tinyvm_file_info *link = tinyvm_file_stat(vm, "/d/link", 0, NULL, &err);
	tinyvm_file_info *file = tinyvm_file_stat(vm, "/d/link", TINYVM_FILE_FOLLOW, NULL, &err);

	MUST(link && S_ISLNK(link->mode) && !strcmp(link->name, "link"));
	MUST(file && S_ISREG(file->mode) && file->size == 7 && file->uid == 12 && file->gid == 34);
	MUST(file->modified_s == 1000000000);
	MUST_FAIL(!tinyvm_file_stat(vm, "/d/absent", 0, NULL, &err), ENOENT);
	MUST(tinyvm_file_list(vm, "/d", mark_entry, &seen, NULL, &err) == 0 && seen == 111);
	MUST_FAIL(tinyvm_file_list(vm, "/large", mark_entry, &seen, NULL, &err) < 0, ENOTDIR);
	free(link);
	free(file);
}

static void check_changes_of_names(void)
{
	MUST_FAIL(tinyvm_file_mkdir(vm, "/d", 0, NULL, &err) < 0, EEXIST);
	MUST(tinyvm_file_mkdir(vm, "/d", TINYVM_FILE_PARENTS, NULL, &err) == 0);
	MUST(tinyvm_file_mkdir(vm, "/m/n/o", TINYVM_FILE_PARENTS, NULL, &err) == 0);
	MUST_FAIL(tinyvm_file_rename(vm, "/large", "/d/e/file", TINYVM_FILE_NO_REPLACE, NULL,
				     &err) < 0,
		  EEXIST);
	MUST(tinyvm_file_rename(vm, "/large", "/m/n/o/moved", 0, NULL, &err) == 0);
	run("test -s /m/n/o/moved && test ! -e /large && ln -s /d /m/n/way-out");
	MUST_FAIL(tinyvm_file_remove(vm, "/m", 0, NULL, &err) < 0, ENOTEMPTY);
	MUST(tinyvm_file_remove(vm, "/m", TINYVM_FILE_RECURSIVE, NULL, &err) == 0);
	MUST_FAIL(tinyvm_file_remove(vm, "/m", 0, NULL, &err) < 0, ENOENT);
	expect_text("/d/e/file", "one two");
}

static void check_rights(void)
{
	tinyvm_config *as_user = configure(WORDS("user", "user", "workdir", "/tmp"));

	MUST_FAIL(put("/d/e/file", "defaced", 0, as_user) < 0, EACCES);
	MUST(put("relative", "mine", 0, as_user) == 0);
	run("[ $(stat -c %U /tmp/relative) = user ]");
	tinyvm_config_free(as_user);
}

/* Skips other changes. */
static void await_change(tinyvm_watch *watch, tinyvm_change_type type, const char *path)
{
	struct pollfd readable = {tinyvm_watch_fd(watch), POLLIN, 0};
	const tinyvm_change *change;

	for (;;) {
		int result = tinyvm_watch_read(watch, &change, 0, &err);

		MUST(result >= 0);
		if (!result)
			MUST(poll(&readable, 1, -1) == 1);
		else if (change->type == type && !strcmp(change->path, path))
			return;
	}
}

static void check_watch(void)
{
	const tinyvm_change *change;

	MUST_FAIL(!tinyvm_file_watch(vm, "/absent", 0, NULL, &err), ENOENT);
	tinyvm_watch *watch = tinyvm_file_watch(vm, "/d", TINYVM_FILE_RECURSIVE, NULL, &err);

	MUST(watch);
	run("echo more >>/d/e/file; mkdir -p /d/new/deep; touch /d/new/deep/born");
	await_change(watch, TINYVM_CHANGE_WRITTEN, "e/file");
	await_change(watch, TINYVM_CHANGE_CREATED, "new/deep/born");
	run("mv /d/new /d/old; rm /d/old/deep/born");
	await_change(watch, TINYVM_CHANGE_RENAMED_FROM, "new");
	await_change(watch, TINYVM_CHANGE_RENAMED_TO, "old");
	run("touch /d/old/deep/later");
	await_change(watch, TINYVM_CHANGE_CREATED, "old/deep/later");
	run("rm -r /d");
	while (tinyvm_watch_read(watch, &change, -1, &err) == 1)
		continue;
	MUST(err.code == ENOENT);
	tinyvm_watch_close(watch);
}

static void check_tcp(void)
{
	char answer[8];

	MUST_FAIL(tinyvm_connect_tcp(vm, 3000, &err) < 0, ECONNREFUSED);
	run("netprobe serve 127.0.0.1 3000 'wc -c'");
	int fd = tinyvm_connect_tcp(vm, 3000, &err);

	MUST(fd >= 0 && write(fd, "12345", 5) == 5 && shutdown(fd, SHUT_WR) == 0);
	MUST(recv(fd, answer, sizeof(answer), MSG_WAITALL) == 2 && !memcmp(answer, "5\n", 2));
	close(fd);
}

int main(int argc, const char **argv)
{
	MUST((vm = tinyvm_create(configure(argv + (argc > 0)), 0, &err)));
	check_buffers();
	check_descriptors();
	check_stat_and_list();
	check_changes_of_names();
	check_rights();
	check_watch();
	check_tcp();
	MUST(tinyvm_kill(vm, &err) == 0);
	MUST_FAIL(!tinyvm_file_stat(vm, "/", 0, NULL, &err), ESRCH);
	return 0;
}
