/* libtinyvm under a hostile agent: a command, a copied tree, the kernel's log, files and sessions.
 */
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/agent_proto.h"
#include "common/term_modes.h"
#include "sandbox/client/handle.h"
#include "tests/fuzz/fuzz.h"

/* A mode and a time, between an entry's name and its target. */
#define ATTRIBUTES "\0\xed\x0d\0\0ssssssssnnnn"

enum {
	COMMAND,
	COPY,
	KERNEL_LOG,
	LISTING,
	SESSIONS,
	CONTENTS,
	CHANGES,
	KIND_COUNT
};

static int agent_fd;

/* A socket that holds the next frames, and then ends. Type 0 is bytes as they are. */
static int socket_of_frames(struct reader *input, const char *greeting)
{
	AUTO_BUF struct buf bytes = {0};
	AUTO_CLOSE int theirs = -1;
	uint8_t type;
	int ours;

	buf_printf(&bytes, "%s", greeting);
	while (fuzz_has_more(input) && (type = reader_u8(input)) != UINT8_MAX) {
		struct reader payload = fuzz_piece(input);

		if (type)
			frame_put(&bytes, type, payload.data, payload.size_bytes);
		else
			buf_put(&bytes, payload.data, payload.size_bytes);
	}
	fuzz_socket_pair(SOCK_STREAM, &ours, &theirs);
	fuzz_send(theirs, (struct reader){buf_data(&bytes), buf_size(&bytes), false});
	return ours;
}

int __wrap_request_open(tinyvm *vm, const char *line, struct error *err)
{
	(void)vm;
	(void)line;
	(void)err;
	return take_fd(&agent_fd);
}

int __wrap_request_agent(tinyvm *vm, const struct buf *frame, struct error *err)
{
	(void)frame;
	return __wrap_request_open(vm, NULL, err);
}

static void run_command(tinyvm *vm)
{
	tinyvm_command *command = tinyvm_exec(vm, NULL, NULL, &fuzz_err);
	AUTO_BUF struct buf sequences = {0};
	struct term_modes modes = {0};
	const tinyvm_event *event;

	REQUIRE(command);
	while (fuzz_may_fail(tinyvm_command_read(command, &event, 0, &fuzz_err)) > 0) {
		if (event->type != TINYVM_SKIPPED)
			term_modes_scan(&modes, (const uint8_t *)event->data, event->size);
		if (event->type == TINYVM_EXITED)
			REQUIRE(event->status >= 0 && event->status <= UINT8_MAX &&
				fuzz_is_printable(event->data, event->size));
	}
	term_modes_replay(&modes, &sequences);
	term_modes_undo(&modes, &sequences);
	tinyvm_command_close(command);
}

static void run_copy(tinyvm *vm, const char *guest_path)
{
	uint64_t outside = fuzz_stamp(".") + fuzz_stamp("canary");
	struct stat info;

	fuzz_may_fail(tinyvm_copy_out(vm, guest_path, "to", NULL, NULL, &fuzz_err));
	REQUIRE(fuzz_stamp(".") + fuzz_stamp("canary") == outside);
	if (lstat("to/copy", &info) == 0)
		REQUIRE(!S_ISLNK(info.st_mode) && !(info.st_mode & (S_ISUID | S_ISGID)));
	fuzz_empty(AT_FDCWD, "to");
}

static void print(tinyvm_record *record)
{
	if (fuzz_may_fail(record ? 0 : -1) == 0)
		free(tinyvm_record_json(record, &fuzz_err));
	tinyvm_record_free(record);
}

static int check_file(void *context, const tinyvm_file_info *file)
{
	(void)context;
	REQUIRE(*file->name && !strchr(file->name, '/') && strcmp(file->name, "..") != 0);
	return strlen(file->target) > PATH_MAX;
}

static int check_session(void *context, const tinyvm_session *session)
{
	(void)context;
	for (const char *const *word = session->argv; *word; word++)
		REQUIRE(strlen(*word) < FRAME_MAX_BYTES);
	return 0;
}

static void read_contents(tinyvm *vm)
{
	size_t size = 0;
	AUTO_FREE char *contents = tinyvm_file_read(vm, "file", 100, &size, NULL, &fuzz_err);

	fuzz_may_fail(contents ? 0 : -1);
	REQUIRE(!contents || (size <= 100 && !contents[size]));
}

static void read_changes(tinyvm *vm)
{
	tinyvm_watch *watch = tinyvm_file_watch(vm, ".", 0, NULL, &fuzz_err);
	const tinyvm_change *change;

	while (watch && fuzz_may_fail(tinyvm_watch_read(watch, &change, 0, &fuzz_err)) > 0)
		REQUIRE(*change->path != '/' && !strstr(change->path, "/../"));
	tinyvm_watch_close(watch);
}

void fuzz_run(struct reader *input)
{
	uint8_t choice = reader_u8(input), kind = choice % KIND_COUNT;
	tinyvm *vm = malloc(sizeof(*vm));

	agent_fd = socket_of_frames(input, kind == COMMAND && choice < 128 ? "OK 1\n" : "");
	*vm = (tinyvm){.store.name = "box",
		       .console_fd = -1,
		       .poll_fd = -1,
		       .next_is_main = true,
		       .watch_fd = socket_of_frames(input, "")};
	if (kind == COMMAND)
		run_command(vm);
	else if (kind == COPY)
		run_copy(vm, choice < 128 ? "/copy" : "/copy/.");
	else if (kind == LISTING)
		fuzz_may_fail(tinyvm_file_list(vm, ".", check_file, NULL, NULL, &fuzz_err));
	else if (kind == SESSIONS)
		fuzz_may_fail(tinyvm_sessions(vm, check_session, NULL, &fuzz_err));
	else if (kind == CONTENTS)
		read_contents(vm);
	else if (kind == CHANGES)
		read_changes(vm);
	else
		print(tinyvm_initcalls(vm, &fuzz_err));
	while (tinyvm_next_warning(vm, &fuzz_err))
		REQUIRE(fuzz_is_printable(fuzz_err.text, strlen(fuzz_err.text)));
	print(tinyvm_outcome(vm, &fuzz_err));
	tinyvm_close(vm);
}

int __wrap_run_join(tinyvm *vm, unsigned *run, struct error *err)
{
	(void)err;
	*run = vm->run;
	return 0;
}

void __wrap_run_follow_peer(tinyvm *vm, int fd, unsigned *run)
{
	(void)fd;
	*run = vm->run;
}

/* How it ended is the keeper's word, and a sound keeper always has a message. */
int __wrap_run_explain_loss(tinyvm *vm, unsigned run, struct error *err)
{
	(void)run;
	return error_set(err, ECONNRESET, "sandbox '%s' has ended", vm->store.name);
}

static void seed_answers(void)
{
	buf_put_u8(&fuzz_draft, LISTING);
	FUZZ_DRAFT_PIECE(AGENT_FILE_INFO, "name\0target\0modeuuuuggggssssssssttttttttnnnn");
	FUZZ_DRAFT_PIECE(AGENT_ERROR, "\x7d\0\0\0gone\0002 gone\tlook\tagain\0");
	fuzz_seed();
	buf_put_u8(&fuzz_draft, SESSIONS);
	FUZZ_DRAFT_PIECE(AGENT_SESSION, "iiiippppffffccccsssstttttttt\2\0\0\0sh\0-c\0");
	FUZZ_DRAFT_PIECE(AGENT_DONE, "");
	fuzz_seed();
	buf_put_u8(&fuzz_draft, CONTENTS);
	FUZZ_DRAFT_PIECE(TREE_DATA, "text");
	FUZZ_DRAFT_PIECE(AGENT_DONE, "");
	fuzz_seed();
	buf_put_u8(&fuzz_draft, CHANGES);
	FUZZ_DRAFT_PIECE(AGENT_DONE, "");
	FUZZ_DRAFT_PIECE(AGENT_FILE_CHANGE, "\1\0a/./b\0");
	fuzz_seed();
}

void fuzz_set_up(void)
{
	seed_answers();
	REQUIRE(mkdir("to", 0700) == 0 && close(creat("canary", 0600)) == 0);
	buf_put_u8(&fuzz_draft, COMMAND);
	FUZZ_DRAFT_PIECE(AGENT_STARTED, "\1\0\0\0\1\0\0\0oooooooo\033[?1049h\0");
	FUZZ_DRAFT_PIECE(AGENT_STDOUT, "\033[?25;2004l");
	FUZZ_DRAFT_PIECE(AGENT_STDIN_TAKEN, "\1\0\0\0");
	FUZZ_DRAFT_PIECE(AGENT_SKIPPED, "12345678");
	FUZZ_DRAFT_PIECE(AGENT_EXIT, "\x89\0\0\0\x09\0\0\0\1\0\0\0");
	FUZZ_DRAFT("\xff");
	FUZZ_DRAFT_PIECE(KEEPER_WARNING, "ttext\0full\0");
	FUZZ_DRAFT_PIECE(KEEPER_MILESTONE + TINYVM_ENDED, "nusage.a\0001\0lconsole\0\xc2\x9b\0");
	fuzz_seed();
	buf_put_u8(&fuzz_draft, COMMAND);
	FUZZ_DRAFT_PIECE(AGENT_ERROR, "\x7f\0\0\0no such program\0");
	fuzz_seed();
	buf_put_u8(&fuzz_draft, COPY);
	FUZZ_DRAFT_PIECE(TREE_DIRECTORY, "copy" ATTRIBUTES "\0");
	FUZZ_DRAFT_PIECE(TREE_SYMLINK, "a" ATTRIBUTES "../..\0");
	FUZZ_DRAFT_PIECE(TREE_SYMLINK, "b" ATTRIBUTES "../../canary\0");
	FUZZ_DRAFT_PIECE(TREE_DIRECTORY, "c" ATTRIBUTES "\0");
	FUZZ_DRAFT_PIECE(TREE_FILE, "canary" ATTRIBUTES "\0");
	FUZZ_DRAFT_PIECE(TREE_DATA, "text");
	FUZZ_DRAFT_PIECE(TREE_DATA, "");
	FUZZ_DRAFT_PIECE(TREE_LEAVE, "");
	FUZZ_DRAFT_PIECE(TREE_HARD_LINK, "d" ATTRIBUTES "/c/canary\0");
	FUZZ_DRAFT_PIECE(TREE_LEAVE, "");
	FUZZ_DRAFT_PIECE(TREE_END, "\0\0\0\0");
	fuzz_seed();
	buf_put_u8(&fuzz_draft, KERNEL_LOG);
	FUZZ_DRAFT_PIECE(TREE_DATA, "[0.1] initcall a+0x0/0x20 returned 0 after 12 usecs\n");
	FUZZ_DRAFT_PIECE(TREE_END, "");
	fuzz_seed();
}
