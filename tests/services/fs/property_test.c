/* Seeded random requests: against a model of the rules, and as plain noise. */
#include <fnmatch.h>
#include <ftw.h>

#include "tests/services/fs/client.h"
#include "tests/support/check.h"

#define SEEDS scaled(4, 12)
#define STEPS scaled(400, 1500)
#define MAX_PATHS 4096

static const char *const names[] = {"a",   "b",	      ".git",	       "config",  "hooks",
				    "key", ".claude", "settings.json", "modules", "app"};
static unsigned seed;

/* What a walk of the share found: every path, and a digest of those that must not change. */
static char paths[MAX_PATHS][200];
static size_t path_count;
static uint64_t digest;

static unsigned pick(size_t count)
{
	return (unsigned)rand_r(&seed) % MAX(count, 1);
}

static bool matches(const char *path, const char *const *patterns)
{
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, path, FNM_LEADING_DIR) == 0)
			return true;
	return false;
}

/* The rules said again for these names, on whole paths, where `*` also matches slashes. */
static bool model_guards(const char *path, bool is_link)
{
	static const char *const guarded[] = {
		"share/app/key",	"*/.claude/settings.json", "*/.git/config",
		"*/.git/hooks",		"*/.git/modules/config",   "*/.git/modules/*/config",
		"*/.git/modules/hooks", "*/.git/modules/*/hooks",  NULL};
	bool in_git = strstr(path, "/.git/");

	if (in_git && fnmatch("*/.git/*.claude*", path, 0) == 0)
		return matches(path, guarded + 2);
	if (is_link && (!fnmatch("*/.claude", path, 0) || !strcmp(path, "share/app") ||
			!fnmatch("*/.git/modules", path, FNM_LEADING_DIR)))
		return true;
	return matches(path, guarded) || (!in_git && fnmatch("*/.git", path, 0) == 0);
}

static int record(const char *path, const struct stat *st, int flag, struct FTW *where)
{
	uint64_t hash = st->st_ino * 31 + st->st_mode;

	(void)flag;
	(void)where;
	if (path_count < MAX_PATHS && strlen(path) < 100)
		snprintf(paths[path_count++], sizeof(paths[0]), "0%s", path + strlen("share"));
	if (!model_guards(path, S_ISLNK(st->st_mode)))
		return 0;
	if (!S_ISDIR(st->st_mode))
		hash = (hash * 31 + st->st_nlink) * 31 + (uint64_t)st->st_size;
	for (; *path; path++)
		hash = hash * 131 + (uint8_t)*path;
	digest += hash;
	return 0;
}

static uint64_t survey(void)
{
	path_count = digest = 0;
	assert_int_equal(nftw("share", record, 16, FTW_PHYS), 0);
	return digest;
}

static void pick_path(char path[200], bool longer)
{
	snprintf(path, 200, "%.150s%s%s", paths[pick(path_count)], longer ? "/" : "",
		 longer ? names[pick(ARRAY_SIZE(names))] : "");
}

static int random_change(void)
{
	char old[200], new[200];

	pick_path(old, pick(8) == 0);
	pick_path(new, pick(4) != 0);
	switch (pick(12)) {
	case 0:
	case 1:
		return fuse_make(new, S_IFDIR | 0755);
	case 2:
		return fuse_make(new, S_IFREG | 0644);
	case 3:
		return fuse_symlink("a", new);
	case 4:
		return fuse_link(old, new);
	case 5:
		return fuse_remove(old, pick(2) ? FUSE_UNLINK : FUSE_RMDIR);
	case 6:
		return fuse_lookup(old) ?: fuse_open(fuse.reply.entry.nodeid, O_WRONLY | O_TRUNC)
					?: fuse_release(fuse.reply.open.fh);
	case 7:
		pick_path(new, false);
		return fuse_rename(old, new, RENAME_EXCHANGE);
	default:
		return fuse_rename(old, new, 0);
	}
}

static void plant(void)
{
	fuse_host("cd share && chmod -R u+rwx . && find . -mindepth 1 -delete &&"
		  "mkdir -p .git/hooks .git/modules/a a/.git app b/b &&"
		  "echo kept | tee .git/config .git/hooks/a .git/modules/a/config a/.git/config"
		  " app/key b/key b/config b/settings.json b/b/hooks >/dev/null");
	fuse_restart("--hide", "/app/key", NULL);
}

static void no_run_of_changes_adds_moves_or_alters_a_guarded_path(void **state)
{
	unsigned succeeded = 0;

	(void)state;
	for (unsigned first = 1; first <= SEEDS; first++) {
		uint64_t expected;

		seed = first;
		plant();
		expected = survey();
		for (unsigned step = 0; step < STEPS; step++) {
			succeeded += random_change() == 0;
			if (survey() != expected)
				fail_msg("seed %u, step %u", first, step);
		}
	}
	assert_true(succeeded > SEEDS * STEPS / 10);
}

/* Fields are drawn from ids that the server has given out, so that requests get somewhere. */
static void send_noise(uint64_t known[16])
{
	struct fuse_in_header header = {
		.opcode = pick(50), .nodeid = known[pick(16)], .uid = pick(2)};
	size_t room = pick(8) ? 600 : pick(200), size;
	AUTO_FREE uint8_t *reply = malloc(room + 1);
	AUTO_BUF struct buf request = {0};

	if (header.opcode == FUSE_FALLOCATE || header.opcode == FUSE_FSYNC ||
	    header.opcode == FUSE_FSYNCDIR || (header.opcode == FUSE_DESTROY && pick(50)))
		header.opcode = FUSE_LOOKUP;
	buf_put(&request, &header, sizeof(header));
	for (unsigned words = pick(2) ? pick(3) : pick(12); words; words--)
		buf_put_u64(&request, pick(2) ? known[pick(16)] : pick(2) * pick(1024));
	buf_put_string(&request, names[pick(ARRAY_SIZE(names))]);
	buf_put_string(&request, names[pick(ARRAY_SIZE(names))]);
	size = fs_server_handle(fuse.server, buf_data(&request),
				pick(8) ? buf_size(&request) : pick(buf_size(&request)), reply,
				room);
	assert_true(size <= room);
	if (size >= sizeof(struct fuse_out_header) + sizeof(uint64_t) &&
	    header.opcode != FUSE_GETATTR && header.opcode != FUSE_STATFS)
		memcpy(&known[1 + pick(15)], reply + sizeof(struct fuse_out_header),
		       sizeof(uint64_t));
}

static void noise_breaks_nothing(void **state)
{
	uint64_t known[16] = {0};

	(void)state;
	seed = 1;
	plant();
	known[0] = fuse_node("0");
	fuse.server->nodes.ids.limit = 40;
	fuse.server->handles.limit = 200;
	for (unsigned step = 0; step < scaled(30000, 200000); step++)
		send_noise(known);
	fuse_host("chmod -R u+rwx share && cd share && grep -q secret ../canary &&"
		  "test $(cat .git/config .git/hooks/a app/key | grep -c kept) = 3");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FUSE_TEST(no_run_of_changes_adds_moves_or_alters_a_guarded_path),
		FUSE_TEST(noise_breaks_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
