/* Asks a private copy what it has, and fetches that as a pack which the host's git checks. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "common/io.h"
#include "sandbox/review/review.h"

#define MAX_TIPS 10000
#define MAX_PACK_BYTES (4 * GIB)

/*
 * Its arguments are the repository's path, and pathspecs for what is hidden. It leaves the index
 * alone. The commit of the uncommitted changes has HEAD's date, so the same files give the same id.
 */
static const char list_script[] =
	"test \"$1\" = . || test -e \"$1/.git\" || exit 0\n"
	"cd \"./$1\"; shift\n"
	"head=$(git rev-parse --verify HEAD); work=$head\n"
	"index=$(git rev-parse --git-path index); own=$index.tinyvm$$\n"
	"trap 'rm -f \"$own\"' EXIT\n"
	"! test -e \"$index\" || cp -p \"$index\" \"$own\"\n"
	"GIT_INDEX_FILE=$own git add -A -- . \"$@\"\n"
	"tree=$(GIT_INDEX_FILE=$own git write-tree)\n"
	"if test \"$tree\" != \"$(git rev-parse \"$head^{tree}\")\"; then\n"
	"  date=$(git log -1 --format=%cI \"$head\")\n"
	"  work=$(GIT_AUTHOR_DATE=$date GIT_COMMITTER_DATE=$date git -c user.name=tinyvm \\\n"
	"    -c user.email=tinyvm@invalid commit-tree --no-gpg-sign -p \"$head\" \\\n"
	"    -m 'Uncommitted changes' \"$tree\")\n"
	"fi\n"
	"printf '%s\\n' \"$head\" \"$tree\" \"$work \"\n"
	"git for-each-ref --no-merged \"$head\" --format='%(objectname) +%(refname:strip=2)' refs/heads\n"
	"git stash list --format='%H +stash-%h'\n"
	"lfs=$(git rev-parse --git-path lfs/objects)\n"
	"! test -d \"$lfs\" || find \"$lfs\" -type f | sed 's|.*/||; s|$| lfs|'\n";

/* Its arguments are the repository's path, the file to write, and the commits. */
static const char pack_script[] =
	"cd \"./$1\"; file=$2; shift 2\n"
	"printf '%s\\n' \"$@\" | git pack-objects -q --revs --stdout >\"$file\"\n";

void work_free(struct work *work)
{
	buf_free(&work->answer);
	buf_free(&work->excluded);
	free(work->tips);
}

/* The first part of a path that is hidden, as a length; or 0. */
static size_t hidden_length(const struct fs_rules *rules, struct fs_match match, const char *path)
{
	char name[NAME_MAX + 1];

	for (size_t end = 0, start = 0; path[end]; start = end + 1) {
		end = start + strcspn(path + start, "/");
		snprintf(name, sizeof(name), "%.*s", (int)(end - start), path + start);
		fs_match_descend(rules, &match, name);
		if (match.hidden)
			return end;
	}
	return 0;
}

/* The guest never had the hidden files, which must not count as deleted. */
static int exclude_hidden(struct work *work, const struct spec *spec, struct error *err)
{
	AUTO_RULES struct fs_rules *rules = branch_hiding_rules(spec->hide, err);
	AUTO_BUF struct buf files = {0};
	const char *last = "";
	size_t last_length = 0;

	if (!rules || GIT(&work->git, &files, err, "ls-files", "-zco", "--exclude-standard") < 0)
		return -1;
	struct fs_match top = fs_match_share(rules, spec->project);

	if (strcmp(work->base.path, ".") != 0)
		fs_match_descend(rules, &top, work->base.path);
	for (struct reader all = {buf_data(&files), buf_size(&files), false};
	     all.size_bytes && !all.failed;) {
		const char *path = reader_string(&all);
		size_t length = hidden_length(rules, top, path);

		if (!length || (length == last_length && !strncmp(path, last, length)))
			continue;
		buf_printf(&work->excluded, ":(exclude,literal)%.*s%c", (int)length, path, 0);
		last = path;
		last_length = length;
	}
	return 0;
}

static bool has_lfs_object(const struct work *work, const char *id)
{
	char path[PATH_MAX + 128];

	snprintf(path, sizeof(path), "%s/.git/lfs/objects/%.2s/%.2s/%.64s", work->base.directory,
		 id, id + 2, id);
	return access(path, F_OK) == 0;
}

static int parse_answer(struct work *work, struct error *err)
{
	char *rest = (char *)buf_data(&work->answer), *line;

	work->head = strsep(&rest, "\n");
	work->tree = strsep(&rest, "\n");
	if (!work->head || !work->tree)
		return agent_call_garbled("a garbled list of branches", err);
	if (!(work->tips = calloc(MAX_TIPS, sizeof(*work->tips))))
		return error_set(err, ENOMEM, "out of memory");
	while ((line = strsep(&rest, "\n")) && *line) {
		const char *id = strsep(&line, " ");

		if (!line || !git_is_id(id) || work->tip_count == MAX_TIPS)
			return agent_call_garbled("a garbled list of branches", err);
		if (!strcmp(line, "lfs")) {
			work->lfs_count += !has_lfs_object(work, id);
			continue;
		}
		/* The ending keeps each branch among this sandbox's own. */
		if ((work->tip_count ? *line != '+' : *line != '\0') || strstr(line, "@{"))
			return agent_call_garbled("a garbled list of branches", err);
		struct tip *tip = &work->tips[work->tip_count++];

		snprintf(tip->id, sizeof(tip->id), "%s", id);
		tip->ending = line;
	}
	bool is_whole = work->tip_count && git_is_id(work->head) && git_is_id(work->tree);

	return is_whole || (!*work->head && strcmp(work->base.path, ".") != 0)
		       ? 0
		       : agent_call_garbled("a garbled list of branches", err);
}

int work_ask(tinyvm *guest, const struct spec *spec, const char *base, struct work *work,
	     struct error *err)
{
	AUTO_BUF struct buf arguments = {0};

	work->base = branch_base_split(spec->project, base);
	work->git = (struct host_call){.context = guest->context, work->base.directory};
	if (spec->hide.count && exclude_hidden(work, spec, err) < 0)
		return -1;
	buf_put_string(&arguments, work->base.path);
	buf_put(&arguments, buf_data(&work->excluded), buf_size(&work->excluded));
	if (guest_script_run(
		    guest,
		    &(struct guest_script){"list-work", list_script, GUEST_WORKSPACE, &arguments},
		    &work->answer, err) < 0)
		return -1;
	return parse_answer(work, err);
}

bool work_is_on_host(const struct work *work, const char *id)
{
	AUTO_BUF struct buf unreached = {0};

	return GIT(&work->git, &unreached, &(struct error){0}, "rev-list", "-n1", id, "--not",
		   "--all", "--reflog") == 0 &&
	       !buf_size(&unreached);
}

int quarantine_begin(const struct work *work, struct quarantine *quarantine, struct error *err)
{
	struct buf *variables = &quarantine->variables;
	AUTO_BUF struct buf objects = {0};

	if (GIT(&work->git, &objects, err, "rev-parse", "--git-path", "objects") < 0 ||
	    scratch_make(work->git.context, &quarantine->scratch, err) < 0)
		return -1;
	buf_printf(variables, "GIT_OBJECT_DIRECTORY=%s%c", quarantine->scratch.path, 0);
	buf_printf(variables, "GIT_INDEX_FILE=%s/index%c", quarantine->scratch.path, 0);
	buf_printf(variables, "GIT_ALTERNATE_OBJECT_DIRECTORIES=%.*s%c",
		   (int)buf_size(&objects) - 1, buf_data(&objects), 0);
	struct reader all = {.data = buf_data(variables), .size_bytes = buf_size(variables)};

	quarantine->git = work->git;
	for (size_t i = 0; all.size_bytes && !all.failed; i++)
		quarantine->git.variables[i] = reader_string(&all);
	return variables->failed ? error_set(err, ENOMEM, "out of memory") : 0;
}

void quarantine_end(struct quarantine *quarantine)
{
	scratch_delete(&quarantine->scratch);
	buf_free(&quarantine->variables);
}

bool work_matches_host(const struct work *work)
{
	AUTO_QUARANTINE struct quarantine quarantine = {0};
	AUTO_BUF struct buf words = {0}, tree = {0};
	struct error ignored;

	buf_put(&words, "add\0-A\0--\0.", sizeof("add\0-A\0--\0."));
	buf_put(&words, buf_data(&work->excluded), buf_size(&work->excluded));
	AUTO_FREE const char **add = words_to_vector(&words);

	return add && quarantine_begin(work, &quarantine, &ignored) == 0 &&
	       GIT(&quarantine.git, NULL, &ignored, "read-tree", "HEAD") == 0 &&
	       git_run(&quarantine.git, add, NULL, &ignored) == 0 &&
	       GIT(&quarantine.git, &tree, &ignored, "write-tree") == 0 &&
	       !strncmp((const char *)buf_data(&tree), work->tree, strlen(work->tree));
}

static int download_pack(tinyvm *guest, const struct work *work, int pack_fd, struct error *err)
{
	AUTO_BUF struct buf arguments = {0};
	uint64_t random;
	char file[48];

	if (getrandom(&random, sizeof(random), 0) < 0)
		return error_sys(err, "cannot choose a name");
	snprintf(file, sizeof(file), "/tmp/tinyvm-%016" PRIx64 ".pack", random);
	buf_put_string(&arguments, work->base.path);
	buf_put_string(&arguments, file);
	for (size_t i = 0; i < work->tip_count; i++) {
		if (!i || !work_is_on_host(work, work->tips[i].id))
			buf_put_string(&arguments, work->tips[i].id);
	}
	if (work_is_on_host(work, work->base.commit))
		buf_printf(&arguments, "^%s%c", work->base.commit, 0);
	bool is_here = guest_script_run(guest,
					&(struct guest_script){"pack-work", pack_script,
							       GUEST_WORKSPACE, &arguments},
					NULL, err) == 0 &&
		       tinyvm_file_read_fd(guest, file, MAX_PACK_BYTES, pack_fd, NULL, err) >= 0;

	tinyvm_file_remove(guest, file, 0, NULL, &(struct error){0});
	return is_here ? 0 : -1;
}

int work_fetch(tinyvm *guest, const struct work *work, const struct host_call *git,
	       struct error *err)
{
	AUTO_CLOSE int dir_fd = store_open(&guest->store, err);
	AUTO_CLOSE int pack_fd = dir_fd < 0 ? -1 : store_open_scratch(&guest->store, dir_fd, err);
	struct host_call reading = *git;

	if (pack_fd < 0 || download_pack(guest, work, pack_fd, err) < 0)
		return -1;
	reading.input_fd = pack_fd;
	lseek(pack_fd, 0, SEEK_SET);
	/* As a fetch with fsckObjects: each object is well formed, and all that it names is there.
	 */
	if (GIT(&reading, NULL, err, "index-pack", "--strict", "--stdin") < 0)
		return error_prefix(err, "the work of sandbox '%s' is refused", guest->store.name);
	for (size_t i = 0; i < work->tip_count; i++) {
		if (GIT(git, NULL, err, "rev-list", "--objects", "--quiet", work->tips[i].id,
			"--not", "--all") < 0)
			return error_prefix(err, "the work of sandbox '%s' is not whole",
					    guest->store.name);
	}
	return 0;
}
