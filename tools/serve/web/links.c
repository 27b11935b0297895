#include "tools/serve/web/links.h"

#include <fcntl.h>
#include <openssl/sha.h>

#define LINK_SUFFIX ".link"
#define TOKEN_RANDOM_BYTES 24
#define MAX_LINKS 4096
#define FILE_NAME_BYTES (DIGEST_BYTES + sizeof(LINK_SUFFIX))

enum role role_named(const char *name)
{
	static const char *const names[] = {"", "preview", "ticket", "watch", "type", "owner"};
	enum role role = name ? ROLE_OWNER : ROLE_NONE;

	while (role && strcmp(name, names[role]) != 0)
		role--;
	return role;
}

void link_digest(const char *text, char digest[DIGEST_BYTES])
{
	uint8_t bytes[SHA256_DIGEST_LENGTH];

	SHA256((const uint8_t *)text, strlen(text), bytes);
	for (size_t i = 0; i < DIGEST_BYTES / 2; i++)
		snprintf(digest + 2 * i, 3, "%02x", bytes[i]);
}

json_t *link_make(json_t *link, int64_t lifetime_s, struct error *err)
{
	AUTO_JSON json_t *token = random_text("", TOKEN_RANDOM_BYTES), *all = links_all(err);
	char id[DIGEST_BYTES];

	if (!all)
		return NULL;
	if (!token || json_array_size(all) >= MAX_LINKS) {
		error_set(err, EAGAIN, "no more than %d links can be made; revoke some", MAX_LINKS);
		return NULL;
	}
	link_digest(json_string_value(token), id);
	json_object_set_new(link, "id", json_string(id));
	json_object_set_new(link, "end_ms", json_integer(wall_ms() + lifetime_s * 1000));
	return stored_write(id, LINK_SUFFIX, link, false, err) < 0 ? NULL : json_incref(token);
}

int link_refuse(struct error *err)
{
	return error_set(err, EKEYREJECTED, "the link is wrong, has expired or was revoked");
}

static const char *file_of(const char *id, char file[FILE_NAME_BYTES])
{
	snprintf(file, FILE_NAME_BYTES, "%.32s" LINK_SUFFIX, id ? id : "");
	return file;
}

static bool is_stored(const char *id)
{
	char file[FILE_NAME_BYTES];

	return faccessat(stored_fd, file_of(id, file), F_OK, 0) == 0;
}

bool link_is_alive(const json_t *link)
{
	const char *parent = member_text(link, "parent");

	return member_number(link, "end_ms") > wall_ms() && is_stored(member_text(link, "id")) &&
	       (!parent || is_stored(parent));
}

json_t *link_find(const char *token, struct error *err)
{
	char id[DIGEST_BYTES];

	link_digest(token ? token : "", id);
	AUTO_JSON json_t *link = stored_read(id, LINK_SUFFIX, err);

	if (link_is_alive(link))
		return json_incref(link);
	link_refuse(err);
	return NULL;
}

int link_revoke(const char *id, struct error *err)
{
	char file[FILE_NAME_BYTES];

	if (unlinkat(stored_fd, file_of(id, file), 0) < 0 || fsync(stored_fd) < 0)
		return error_sys(err, "cannot revoke the link");
	return 0;
}

json_t *links_all(struct error *err)
{
	AUTO_JSON json_t *ids = stored_list(LINK_SUFFIX, err);
	json_t *alive = ids ? json_array() : NULL;

	for (size_t i = 0; i < json_array_size(ids); i++) {
		const char *id = json_string_value(json_array_get(ids, i));
		AUTO_JSON json_t *link = stored_read(id, LINK_SUFFIX, err);

		if (link_is_alive(link))
			json_array_append(alive, link);
		else if (link)
			stored_remove(id, LINK_SUFFIX);
	}
	return alive;
}
