/* E2B names users and starts paths at their homes, so this reads the guest's lists of them. */
#include <inttypes.h>
#include <sys/stat.h>

#include "tools/serve/serve.h"

#define MAX_LIST_BYTES MIB

enum {
	FIELD_NAME = 0,
	FIELD_ID = 2,
	FIELD_HOME = 5
};

void account_close(struct account *account)
{
	tinyvm_config_free(account->config);
	free(account->user);
	free(account->passwd);
	free(account->groups);
}

static const char *field_at(const char *line, int index)
{
	for (; index > 0; index--) {
		line += strcspn(line, ":\n");
		line += *line == ':';
	}
	return line;
}

/* One field of the first line that has `key` in another, or NULL. It reads the list once. */
static char *look_up(struct request *request, char **list, const char *path, int key_field,
		     const char *key, int field)
{
	size_t size_bytes, length = strcspn(key, ":");

	if (!*list)
		*list = tinyvm_file_read(request->vm, path, MAX_LIST_BYTES, &size_bytes, NULL,
					 &(struct error){0});
	for (const char *line = *list; line && *line; line += *line == '\n') {
		const char *text = field_at(line, key_field), *value = field_at(line, field);

		if (strcspn(text, ":\n") == length && !strncmp(text, key, length))
			return strndup(value, strcspn(value, ":\n"));
		line += strcspn(line, "\n");
	}
	return NULL;
}

static char *find_home(struct request *request, struct account *account)
{
	bool is_number = *account->user >= '0' && *account->user <= '9';

	return look_up(request, &account->passwd, "/etc/passwd", is_number ? FIELD_ID : FIELD_NAME,
		       account->user, FIELD_HOME);
}

int account_open(struct request *request, const char *user, struct account *account,
		 struct error *err)
{
	const char *header = user ? NULL : request_header(request, "Authorization");
	const char *usual = member_text(request->lease, "user");

	account->user = header ? wire_read_user(header, err) : strdup(user && *user ? user : usual);
	if (!account->user)
		return header ? -1 : error_set(err, ENOMEM, "out of memory");
	if (strcmp(account->user, usual) != 0 && strcmp(account->user, "root") != 0) {
		AUTO_FREE char *home = find_home(request, account);

		if (!home && !sandbox_is_running(request->vm))
			return error_set(err, ESRCH, "the sandbox is not running");
		if (!home)
			return error_set(err, EKEYREJECTED, "invalid username: '%.80s'",
					 account->user);
	}
	account->config = tinyvm_config_new_in(server.tenant_context, err);
	return account->config ? tinyvm_config_set(account->config, "user", account->user, err)
			       : -1;
}

int account_open_for_file(struct request *request, struct account *account, struct error *err)
{
	const char *user = request_argument(request, "username");

	return account_open(request, user ? user : "", account, err);
}

/* Takes out ".", ".." and doubled slashes, by the text alone. */
static void tidy(char *path)
{
	char *to = path;

	for (const char *from = path; *from;) {
		from += strspn(from, "/");
		size_t length = strcspn(from, "/");

		if (length == 2 && !strncmp(from, "..", 2)) {
			while (to > path && *--to != '/')
				continue;
		} else if (length > 1 || (length && *from != '.')) {
			*to++ = '/';
			memmove(to, from, length);
			to += length;
		}
		from += length;
	}
	to[to == path] = '\0';
}

char *account_path(struct request *request, struct account *account, const char *path,
		   struct error *err)
{
	const char *rest = path ? path : "";
	AUTO_FREE char *home = *rest == '/' ? NULL : find_home(request, account);
	char *whole;

	if (!strcmp(rest, "~") || !strncmp(rest, "~/", 2))
		rest++;
	if (asprintf(&whole, "/%s/%s", home ? home : "", rest) < 0) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	tidy(whole);
	return whole;
}

static json_t *name_of(struct request *request, char **list, const char *path, uint32_t id)
{
	char number[16];

	snprintf(number, sizeof(number), "%" PRIu32, id);
	AUTO_FREE char *name = look_up(request, list, path, FIELD_ID, number, FIELD_NAME);

	return json_of_text(name ? name : number);
}

static json_t *permissions_of(uint32_t mode)
{
	char text[] = "-rwxrwxrwx";

	if (S_ISDIR(mode) || S_ISLNK(mode))
		text[0] = S_ISDIR(mode) ? 'd' : 'L';
	for (unsigned bit = 0; bit < 9; bit++) {
		if (!(mode & (S_IRUSR >> bit)))
			text[bit + 1] = '-';
	}
	return json_string(text);
}

/* Clients expect an absolute path. */
static json_t *target_of(const char *link, const char *text)
{
	AUTO_FREE char *whole = NULL;

	if (*text == '/' || asprintf(&whole, "%s/../%s", link, text) < 0)
		return json_of_text(text);
	tidy(whole);
	return json_of_text(whole);
}

json_t *account_entry(struct request *request, struct account *account, const char *path,
		      const tinyvm_file_info *file)
{
	AUTO_FREE tinyvm_file_info *target =
		S_ISLNK(file->mode) ? tinyvm_file_stat(request->vm, path, TINYVM_FILE_FOLLOW,
						       account->config, &(struct error){0})
				    : NULL;
	uint32_t mode = target ? target->mode : file->mode;
	int64_t modified_s = MIN(MAX(file->modified_s, 0), INT64_MAX / 2000);
	/* clang-format off */
	json_t *entry = json_pack("{so so ss so si so so so so}",
		"name", json_of_text(strrchr(path, '/') + 1),
		"path", json_of_text(path),
		"type", S_ISDIR(mode) ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE",
		"size", json_sprintf("%" PRIu64, MIN(file->size, INT64_MAX)),
		"mode", (int)(mode & ACCESSPERMS),
		"permissions", permissions_of(file->mode),
		"owner", name_of(request, &account->passwd, "/etc/passwd", file->uid),
		"group", name_of(request, &account->groups, "/etc/group", file->gid),
		"modifiedTime", wire_encode_time(modified_s * 1000 + file->modified_ns / 1000000));
	/* clang-format on */

	if (S_ISLNK(file->mode))
		json_object_set_new(entry, "symlinkTarget", target_of(path, file->target));
	return entry;
}
