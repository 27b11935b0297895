/* Signs in and out, and makes, lists and revokes links. */
#include "tools/serve/web/web.h"

#define DAY_S (24 * INT64_C(3600))
#define OWNER_LIFETIME_S (7 * DAY_S)
#define MAX_LIFETIME_S (7 * DAY_S)

/* A ticket has been in a URL, so it works once, and is exchanged for a token that never is. */
int page_sign_in(struct request *request, struct error *err)
{
	AUTO_JSON json_t *owner = json_pack("{ss}", "role", "owner");

	if (link_role(request->link) != ROLE_TICKET)
		return reply_json(request, MHD_HTTP_OK, json_incref(request->link), err);
	if (link_revoke(member_text(request->link, "id"), err) < 0)
		return link_refuse(err);
	if (json_object_set_new(owner, "token", link_make(owner, OWNER_LIFETIME_S, err)) < 0)
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_incref(owner), err);
}

int page_sign_out(struct request *request, struct error *err)
{
	return link_revoke(member_text(request->link, "id"), err) ?: reply_empty(request, err);
}

/* A link for the request's sandbox, and for a preview to the port in its body. */
static json_t *draft_link(struct request *request, const char *role, struct error *err)
{
	json_int_t port =
		role_named(role) == ROLE_PREVIEW ? member_number(request->body, "port") : 0;

	if (role_named(role) == ROLE_PREVIEW && (port < 1 || port > UINT16_MAX)) {
		error_set(err, EINVAL, "the port must be from 1 to %d", UINT16_MAX);
		return NULL;
	}
	AUTO_ANSWER tinyvm_record *facts = tinyvm_inspect(request->vm, err);

	return facts ? json_pack("{sssssssI}", "role", role, "sandbox", request->name, "instance",
				 answer_text(facts, "instance"), "port", port)
		     : NULL;
}

static int reply_url(struct request *request, json_t *link, int64_t lifetime_s, struct error *err)
{
	AUTO_JSON json_t *token = link ? link_make(link, lifetime_s, err) : NULL;

	if (!token)
		return -1;
	AUTO_JSON json_t *label = preview_label(link);
	AUTO_JSON json_t *origin = preview_origin(request, json_string_value(label));
	json_t *url = link_role(link) == ROLE_PREVIEW
			      ? json_sprintf("%s/.tinyvm/enter?token=%s", json_string_value(origin),
					     json_string_value(token))
			      : json_sprintf("%s/#key=%s", server.web_url ? server.web_url : "",
					     json_string_value(token));

	return reply_json(request, MHD_HTTP_CREATED, json_pack("{so}", "url", url), err);
}

int page_share(struct request *request, struct error *err)
{
	const char *name = member_text(request->body, "role");
	int64_t lifetime_s = member_number(request->body, "lifetime_s");
	enum role role = role_named(name);

	if (role != ROLE_PREVIEW && role != ROLE_WATCH && role != ROLE_TYPE)
		return error_set(err, EINVAL, "a link's role is watch, type or preview");
	if (lifetime_s < 1 || lifetime_s > MAX_LIFETIME_S)
		return error_set(err, EINVAL, "a link lasts from a second to a week");
	AUTO_JSON json_t *link = draft_link(request, name, err);

	return reply_url(request, link, lifetime_s, err);
}

/* The page's own way into a preview. It ends with the link that asked for it. */
int page_preview(struct request *request, struct error *err)
{
	int64_t left_s = (member_number(request->link, "end_ms") - wall_ms()) / 1000;
	AUTO_JSON json_t *link = draft_link(request, "preview", err);

	json_object_set(link, "parent", json_object_get(request->link, "id"));
	return reply_url(request, link, MIN(left_s, DAY_S), err);
}

int page_links(struct request *request, struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_inspect(request->vm, err);
	AUTO_JSON json_t *all = facts ? links_all(err) : NULL, *own = json_array();

	for (size_t i = 0; i < json_array_size(all); i++) {
		json_t *link = json_array_get(all, i);
		const char *instance = member_text(link, "instance");

		if (instance && !strcmp(instance, answer_text(facts, "instance")) &&
		    !member_text(link, "parent"))
			json_array_append(own, link);
	}
	return all ? reply_json(request, MHD_HTTP_OK, json_incref(own), err) : -1;
}

int page_revoke(struct request *request, struct error *err)
{
	return link_revoke(request->name, err) ?: reply_empty(request, err);
}
