/*
 * The server's side of the web page, and the map of its files. The page itself is in tools/web.
 *
 * The page has no cookie, since a browser would also send one to every other port of the same host,
 * where a guest may listen. It sends a link's token in a header.
 */
#pragma once

#include "tools/serve/serve.h"
#include "tools/serve/web/links.h"
#include "tools/serve/web/parsing.h"

/* gate.c: the table of routes, and who may take each. */

bool page_has_path(const char *path);
handler_fn route_page, check_origin;
/* Opens the request's sandbox, unless its link is for another. */
handler_fn open_linked_sandbox;

/* files.c */
handler_fn page_file;
/* The headers that every answer to the page has. */
void page_add_policy(struct request *request);

/* sharing.c */
handler_fn page_sign_in, page_sign_out, page_links, page_share, page_revoke, page_preview;

/* previews.c: a guest's port, on an origin of its own. */

handler_fn route_preview;
/* "SCHEME://LABEL.DOMAIN[:PORT]", as the request's browser can reach it. */
json_t *preview_origin(const struct request *request, const char *label);
/* The first label of the host name for a link's sandbox and port. */
json_t *preview_label(const json_t *link);

/* overview.c */
handler_fn page_list, page_sandbox, page_sources;

/* actions.c */
handler_fn page_create, page_pause, page_resume, page_stop, page_start, page_fork, page_snapshot,
	page_remove, page_allow, page_shell;

/* details.c */
handler_fn page_sessions, page_record, page_changes, page_ports;

/* terminal.c */
handler_fn page_terminal;
