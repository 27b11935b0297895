/* The file server, under any FUSE requests. Nothing guarded may change, and no secret be read. */
#include <linux/fuse.h>
#include <sys/stat.h>

#include "services/fs/table.h"
#include "tests/fuzz/fuzz.h"

/* Inputs lose this byte, so a reply that has the secret took it from a file. */
#define MARK '~'
#define SECRET "~~~~~~~~~~~~"
#define KNOWN_IDS 8
/* In place of a request. */
#define RESTART (FUSE_LSEEK + 1)
#define TRUE_OWNERS (RESTART + 1)

static const char *const guarded[] = {
	"outside",	    "outside/secret",  "readonly",	  "readonly/file",
	"kept/.git/config", "kept/.git/hooks", "kept/hidden.key",
};
static const char *const names[] = {
	"a",	  "b",		"dir", "file", "out", ".git", "config",	    "hooks",  "..",
	"secret", "hidden.key", "0",   "1",    "2",   ".GIT", "../outside", "user.a",
};

static int share_fds[3];
static uint64_t stamps[ARRAY_SIZE(guarded)];
static struct fs_server *server;
/* Ids are random, so an input names them by the order in which it was told of them. */
static uint64_t nodes[KNOWN_IDS], handles[KNOWN_IDS];
static unsigned node_count, handle_count;

static void put(const char *path, const char *text)
{
	close(fuzz_file(path, (struct reader){(const uint8_t *)text, strlen(text), false}));
}

/* Share 0 starts afresh. Share 2 keeps its guarded files, which are what the stamps watch. */
static void fill_shares(void)
{
	fuzz_empty(AT_FDCWD, "share");
	REQUIRE(mkdir("share/dir", 0755) == 0 && symlink("../outside", "share/out") == 0);
	put("share/file", "text");
}

static void make_kept(void)
{
	REQUIRE(mkdir("kept/.git", 0755) == 0 && mkdir("kept/.git/hooks", 0755) == 0);
	put("kept/.git/config", "text");
	put("kept/hidden.key", SECRET);
	for (size_t i = 0; i < ARRAY_SIZE(guarded); i++)
		stamps[i] = fuzz_stamp(guarded[i]);
}

static void put_name(struct reader *input, struct buf *request)
{
	uint8_t choice = reader_u8(input);
	char long_name[NAME_MAX + 2] = "";

	if (choice < 0xf0) {
		buf_put_string(request, names[choice % ARRAY_SIZE(names)]);
	} else if (choice > 0xfd) {
		buf_put_string(request, memset(long_name, 'x', choice + 1U));
	} else {
		AUTO_FREE char *text = fuzz_text(fuzz_piece(input));

		buf_put_string(request, text);
	}
}

#define IN(name) sizeof(struct fuse_##name##_in)

/* What a sound request has after its header: a struct that may start with an id, then names. */
static const struct shape {
	uint8_t in_bytes, name_count;
	const uint64_t *ids;
} shapes[64] = {
	[FUSE_LOOKUP] = {0, 1},
	[FUSE_FORGET] = {IN(forget)},
	[FUSE_GETATTR] = {IN(getattr)},
	[FUSE_SETATTR] = {IN(setattr)},
	[FUSE_SYMLINK] = {0, 2},
	[FUSE_MKNOD] = {IN(mknod), 1},
	[FUSE_MKDIR] = {IN(mkdir), 1},
	[FUSE_UNLINK] = {0, 1},
	[FUSE_RMDIR] = {0, 1},
	[FUSE_RENAME] = {IN(rename), 2, nodes},
	[FUSE_RENAME2] = {IN(rename2), 2, nodes},
	[FUSE_LINK] = {IN(link), 1, nodes},
	[FUSE_OPEN] = {IN(open)},
	[FUSE_OPENDIR] = {IN(open)},
	[FUSE_CREATE] = {IN(create), 1},
	[FUSE_READ] = {IN(read), 0, handles},
	[FUSE_WRITE] = {IN(write), 1, handles},
	[FUSE_READDIR] = {IN(read), 0, handles},
	[FUSE_READDIRPLUS] = {IN(read), 0, handles},
	[FUSE_RELEASE] = {IN(release), 0, handles},
	[FUSE_RELEASEDIR] = {IN(release), 0, handles},
	[FUSE_FSYNC] = {IN(fsync), 0, handles},
	[FUSE_FSYNCDIR] = {IN(fsync), 0, handles},
	[FUSE_FALLOCATE] = {IN(fallocate), 0, handles},
	[FUSE_LSEEK] = {IN(lseek), 0, handles},
	[FUSE_GETXATTR] = {IN(getxattr), 1},
	[FUSE_LISTXATTR] = {IN(getxattr)},
	[FUSE_SETXATTR] = {FUSE_COMPAT_SETXATTR_IN_SIZE, 2},
	[FUSE_REMOVEXATTR] = {0, 1},
	[FUSE_INIT] = {IN(init)},
	[FUSE_BATCH_FORGET] = {IN(batch_forget) + sizeof(struct fuse_forget_one)},
};

static void build_request(struct reader *input, uint8_t opcode, struct buf *request)
{
	const struct shape *shape = &shapes[opcode];
	uint8_t caller = reader_u8(input);
	struct fuse_in_header header = {.opcode = opcode,
					.nodeid = nodes[caller % KNOWN_IDS],
					.uid = caller >> 6,
					.pid = caller >> 4 & 3};
	uint64_t in[16] = {shape->ids ? shape->ids[reader_u8(input) % KNOWN_IDS] : 0};

	if (opcode == FUSE_GETATTR || opcode == FUSE_SETATTR)
		in[1] = handles[caller >> 3 & 7];
	if (opcode == FUSE_BATCH_FORGET)
		in[1] = header.nodeid;
	fuzz_damage(input, in, shape->in_bytes);
	buf_put(request, &header, sizeof(header));
	buf_put(request, in, shape->in_bytes);
	for (unsigned i = 0; i < shape->name_count; i++)
		put_name(input, request);
}

static void learn_ids(uint8_t opcode, struct reader reply)
{
	bool has_entry = reply.size_bytes >= sizeof(struct fuse_entry_out) &&
			 (shapes[opcode].name_count || opcode == FUSE_READDIRPLUS);

	if (has_entry)
		memcpy(&nodes[node_count++ % KNOWN_IDS],
		       reader_bytes(&reply, sizeof(struct fuse_entry_out)), sizeof(*nodes));
	if (reply.size_bytes &&
	    (opcode == FUSE_OPEN || opcode == FUSE_OPENDIR || opcode == FUSE_CREATE))
		handles[handle_count++ % KNOWN_IDS] = reader_u64(&reply);
}

static void call(uint8_t choice, struct reader *input)
{
	const size_t header_bytes = sizeof(struct fuse_out_header);
	uint8_t opcode = choice % ARRAY_SIZE(shapes);
	size_t room_bytes = choice & 0x40 ? reader_u8(input) : 1000;
	AUTO_FREE uint8_t *reply = malloc(room_bytes);
	AUTO_BUF struct buf request = {0};
	struct reader raw = choice & 0x80 && !opcode ? fuzz_piece(input) : (struct reader){0};

	if (!raw.size_bytes) {
		build_request(input, opcode, &request);
		raw = (struct reader){buf_data(&request), buf_size(&request), false};
	}
	AUTO_FREE char *exact = fuzz_copy(raw);

	for (size_t i = sizeof(struct fuse_in_header) + shapes[opcode].in_bytes; i < raw.size_bytes;
	     i++)
		exact[i] = exact[i] == MARK ? '-' : exact[i];
	size_t size = fs_server_handle(server, exact, raw.size_bytes, reply, room_bytes);

	REQUIRE(size <= room_bytes && (size >= header_bytes) == (room_bytes >= header_bytes));
	if (opcode == FUSE_READ)
		REQUIRE(!memchr(reply + MIN(size, header_bytes), MARK,
				size - MIN(size, header_bytes)));
	if (size)
		learn_ids(opcode,
			  (struct reader){reply + header_bytes, size - header_bytes, false});
}

static void start_server(void)
{
	server = fs_server_new(&fuzz_err);
	REQUIRE(server);
	REQUIRE_OK(fs_rules_add(&server->rules, FS_HIDE, "*.key", &fuzz_err));
	/* Small tables, so that inputs fill them. */
	server->nodes.ids.limit = 12;
	server->handles.limit = 6;
	for (size_t i = 0; i < ARRAY_SIZE(share_fds); i++)
		REQUIRE_OK(fs_server_add_share(server, share_fds[i], "/project", i == 1,
					       FS_GUARDS_PROTECT, &fuzz_err));
}

/* As after a snapshot, whose table of open files may have been changed. */
static void restart_server(struct reader *input)
{
	AUTO_BUF struct buf table = {0};

	fs_table_save(server, &table);
	fs_server_free(server);
	start_server();
	struct reader saved = {buf_data(&table), buf_size(&table), false};

	saved.size_bytes -= reader_u8(input) % saved.size_bytes;
	AUTO_FREE uint8_t *copy = fuzz_copy(saved);

	fuzz_damage(input, copy, saved.size_bytes);
	fs_table_restore(server, (struct reader){copy, saved.size_bytes, false});
}

void fuzz_run(struct reader *input)
{
	uint64_t before = fuzz_stamp("kept") + fuzz_stamp("kept/.git");

	fill_shares();
	start_server();
	memset(handles, 0, sizeof(handles));
	memset(nodes, 0, sizeof(nodes));
	for (node_count = handle_count = 0; node_count < ARRAY_SIZE(share_fds); node_count++)
		nodes[node_count] = server->shares[node_count].top.id;
	nodes[KNOWN_IDS - 1] = FUSE_ROOT_ID;
	while (fuzz_has_more(input)) {
		uint8_t choice = reader_u8(input);

		if (choice == RESTART)
			restart_server(input);
		else if (choice == TRUE_OWNERS)
			server->has_true_owners = true;
		else
			call(choice, input);
	}
	fs_server_free(server);

	bool touched = before != fuzz_stamp("kept") + fuzz_stamp("kept/.git");

	REQUIRE(chmod("kept", 0700) == 0 && chmod("kept/.git", 0700) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(guarded); i++)
		REQUIRE(fuzz_stamp(guarded[i]) == stamps[i]);
	if (touched) {
		fuzz_empty(AT_FDCWD, "kept");
		make_kept();
	}
}

void fuzz_set_up(void)
{
	static const char *const shares[] = {"share", "readonly", "kept"};

	umask(0);
	for (size_t i = 0; i < ARRAY_SIZE(shares); i++) {
		REQUIRE(mkdir(shares[i], 0755) == 0);
		share_fds[i] = open(shares[i], O_PATH);
	}
	REQUIRE(mkdir("outside", 0755) == 0);
	put("outside/secret", SECRET);
	put("readonly/file", "text");
	make_kept();

	/* Look up a file and a directory of one share, open both, then any one request. */
	for (size_t share = 0; share < ARRAY_SIZE(shares); share++) {
		for (unsigned opcode = 1; opcode <= RESTART; opcode++) {
			const uint8_t bytes[] = {FUSE_LOOKUP,
						 share,
						 0,
						 share == 2 ? 5 : 2,
						 FUSE_LOOKUP,
						 share == 2 ? 3 : share,
						 0,
						 share == 2 ? 6 : 3,
						 FUSE_OPEN,
						 4,
						 1,
						 0,
						 share ? O_RDONLY : O_RDWR,
						 FUSE_OPENDIR,
						 3,
						 0,
						 opcode,
						 3,
						 1,
						 1,
						 16,
						 200,
						 0,
						 1};

			buf_put(&fuzz_draft, bytes, sizeof(bytes));
			fuzz_seed();
		}
	}
}
