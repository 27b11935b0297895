/* The calls on single files and directories. */
#include <sys/stat.h>

#include "tools/serve/serve.h"

#define MAX_ENTRIES 20000
#define MAX_DEPTH 64

/* Opens the account too. free(3) it. */
static char *take_path(struct request *request, struct account *account, const char *key,
		       struct error *err)
{
	if (!account->config && account_open(request, NULL, account, err) < 0)
		return NULL;
	return account_path(request, account, member_text(request->body, key), err);
}

static int reply_entry(struct request *request, struct account *account, const char *path,
		       struct error *err)
{
	AUTO_FREE tinyvm_file_info *file =
		tinyvm_file_stat(request->vm, path, 0, account->config, err);

	if (!file)
		return -1;
	return reply_json(request, MHD_HTTP_OK,
			  json_pack("{so}", "entry", account_entry(request, account, path, file)),
			  err);
}

int serve_stat(struct request *request, struct error *err)
{
	AUTO_ACCOUNT struct account account = {0};
	AUTO_FREE char *path = take_path(request, &account, "path", err);

	return path ? reply_entry(request, &account, path, err) : -1;
}

int serve_mkdir(struct request *request, struct error *err)
{
	AUTO_ACCOUNT struct account account = {0};
	AUTO_FREE char *path = take_path(request, &account, "path", err);

	if (!path)
		return -1;
	AUTO_FREE tinyvm_file_info *old =
		tinyvm_file_stat(request->vm, path, TINYVM_FILE_FOLLOW, account.config, err);

	if (old && S_ISDIR(old->mode))
		return error_set(err, EEXIST, "the directory %s exists", path);
	if (old)
		return error_set(err, ENOTDIR, "%s exists, and is no directory", path);
	if (tinyvm_file_mkdir(request->vm, path, TINYVM_FILE_PARENTS, account.config, err) < 0)
		return -1;
	return reply_entry(request, &account, path, err);
}

int serve_move(struct request *request, struct error *err)
{
	AUTO_ACCOUNT struct account account = {0};
	AUTO_FREE char *from = take_path(request, &account, "source", err);
	AUTO_FREE char *to = from ? take_path(request, &account, "destination", err) : NULL;
	AUTO_FREE tinyvm_file_info *file =
		to ? tinyvm_file_stat(request->vm, from, 0, account.config, err) : NULL;

	if (!file)
		return -1;
	AUTO_FREE char *parent = strndup(to, (size_t)(strrchr(to, '/') - to) + 1);

	if (!parent)
		return error_set(err, ENOMEM, "out of memory");
	if (tinyvm_file_mkdir(request->vm, parent, TINYVM_FILE_PARENTS, account.config, err) < 0 ||
	    tinyvm_file_rename(request->vm, from, to, 0, account.config, err) < 0)
		return -1;
	return reply_entry(request, &account, to, err);
}

int serve_remove(struct request *request, struct error *err)
{
	AUTO_ACCOUNT struct account account = {0};
	const char *given = member_text(request->body, "path");

	if (!given || !*given)
		return error_set(err, EINVAL, "the path is missing");
	AUTO_FREE char *path = take_path(request, &account, "path", err);

	if (!path || (tinyvm_file_remove(request->vm, path, TINYVM_FILE_RECURSIVE, account.config,
					 err) < 0 &&
		      err->code != ENOENT))
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_object(), err);
}

struct listing {
	struct request *request;
	struct account *account;
	const char *directory;
	json_t *entries, *directories; /* directories: those of the next level */
};

static int add_entry(void *context, const tinyvm_file_info *file)
{
	struct listing *listing = context;
	AUTO_FREE char *path = NULL;

	if (asprintf(&path, "%s/%s", listing->directory[1] ? listing->directory : "", file->name) <
	    0)
		return 1;
	json_array_append_new(listing->entries,
			      account_entry(listing->request, listing->account, path, file));
	if (S_ISDIR(file->mode))
		json_array_append_new(listing->directories, json_string_nocheck(path));
	return json_array_size(listing->entries) > MAX_ENTRIES;
}

static int list_level(struct listing *listing, bool is_top, struct error *err)
{
	AUTO_JSON json_t *level = listing->directories;

	listing->directories = json_array();
	for (size_t i = 0; i < json_array_size(level); i++) {
		listing->directory = json_string_value(json_array_get(level, i));
		if (tinyvm_file_list(listing->request->vm, listing->directory, add_entry, listing,
				     listing->account->config, err) < 0 &&
		    (is_top || err->code != ENOENT))
			return -1;
		if (json_array_size(listing->entries) > MAX_ENTRIES)
			return error_set(err, E2BIG, "there are over %d entries; list less at once",
					 MAX_ENTRIES);
	}
	return 0;
}

/* A directory comes right before its contents. */
static int compare_paths(const void *one, const void *other)
{
	const char *a = member_text(*(json_t **)one, "path"),
		   *b = member_text(*(json_t **)other, "path");

	for (; *a && *a == *b; a++)
		b++;
	return (*a == '/' ? 1 : (uint8_t)*a) - (*b == '/' ? 1 : (uint8_t)*b);
}

static json_t *sort_entries(const json_t *entries)
{
	size_t count = json_array_size(entries);
	AUTO_FREE json_t **each = calloc(count + 1, sizeof(json_t *));

	if (!each)
		return NULL;
	json_t *sorted = json_array();

	for (size_t i = 0; i < count; i++)
		each[i] = json_array_get(entries, i);
	qsort(each, count, sizeof(json_t *), compare_paths);
	for (size_t i = 0; i < count; i++)
		json_array_append(sorted, each[i]);
	return sorted;
}

int serve_list_directory(struct request *request, struct error *err)
{
	AUTO_ACCOUNT struct account account = {0};
	AUTO_FREE char *path = take_path(request, &account, "path", err);
	int64_t depth = MAX(member_number(request->body, "depth"), 1);
	AUTO_JSON json_t *entries = json_array();
	int result = 0;

	if (!path)
		return -1;
	struct listing listing = {request, &account, NULL, entries,
				  json_pack("[o]", json_string_nocheck(path))};

	for (int64_t level = 0; !result && level < depth && json_array_size(listing.directories);
	     level++)
		result = level < MAX_DEPTH
				 ? list_level(&listing, !level, err)
				 : error_set(err, E2BIG, "the tree is over %d levels deep",
					     MAX_DEPTH);
	json_decref(listing.directories);
	if (result < 0)
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_pack("{so}", "entries", sort_entries(entries)),
			  err);
}
