/*
 * tinyvm-serve: E2B's API over HTTP, and the map of its files. web/web.h has the page's.
 *
 * Each connection has a thread, so a handler may block. A sandbox is an ordinary detached one, and
 * what only E2B knows of it is in its lease, a JSON file. A client's settings and rules go through
 * a context that refuses the host.
 */
#pragma once

#include <microhttpd.h>
#include <sys/socket.h>

#include "tools/serve/stored.h"

/* Clients choose their features by it. */
#define ENVD_VERSION "0.6.4"
/* The port by which clients mean the calls on processes and files. */
#define ENVD_PORT 49983
#define MAX_BODY_BYTES (4 * MIB)

/* main.c */

struct server {
	const char *key, *base_template, *user;
	uint64_t max_sandboxes, max_memory_mib, max_connections, max_upload_bytes;
	tinyvm_context *tenant_context;
	tinyvm_config *policy;
	/* The address that it listens at, and the two that a proxy gives it, which may be NULL. */
	const char *url, *web_url, *preview_url;
};

extern struct server server;

/* http.c: a request's life, and its answer. */

struct request;

/* An error becomes the answer. */
typedef int handler_fn(struct request *request, struct error *err);

enum dialect {
	DIALECT_API,	/* about sandboxes, with the server's key */
	DIALECT_PAGE,	/* from the web page, with a link's token */
	DIALECT_PLAIN,	/* to a sandbox, with its token */
	DIALECT_UNARY,	/* the same, in the Connect protocol */
	DIALECT_STREAM, /* the same, in envelopes */
};

struct request {
	struct MHD_Connection *connection;
	const char *method, *path;
	char *target;	       /* the path and query as they were sent */
	char name[NAME_BYTES]; /* the sandbox or snapshot that it is about */
	uint16_t port;
	enum dialect dialect;
	bool is_preview;
	json_t *lease, *link, *body;
	tinyvm *vm;

	/* Without `take`, the body is JSON, and is in `body` when `finish` is called. */
	int (*take)(struct request *request, const char *data, size_t size_bytes,
		    struct error *err);
	handler_fn *finish;
	uint64_t max_body_bytes;
	/* For a streamed answer: waits, and adds to `out`. It returns 1 at the end. */
	handler_fn *fill;
	struct buf out;
	/* The handler's own. */
	void *state;
	void (*free_state)(void *state);

	/* http.c's. */
	struct MHD_Response *response;
	unsigned status;
	struct buf in;
	uint64_t body_bytes, began_ns, deadline_ns;
	struct error failure; /* its code is 0 if there was none */
	bool has_ended;
};

int http_start(int listen_fd, struct error *err);
/* Both give NULL for one that was not sent. */
const char *request_header(const struct request *request, const char *name);
const char *request_argument(const struct request *request, const char *name);
/* Zeroed state, which is given to `end` and then freed when the request is over. */
void *request_keep(struct request *request, size_t size_bytes, void (*end)(void *state),
		   struct error *err);
/* 1 once `fd` is ready, and 0 after a quiet while. Fails if the client left or its time is up. */
int request_wait(struct request *request, int fd, short events, struct error *err);
/* Takes the response, which is NULL if memory ran out. */
int reply(struct request *request, unsigned status, struct MHD_Response *response,
	  struct error *err);
/* Takes the body. */
int reply_json(struct request *request, unsigned status, json_t *body, struct error *err);
int reply_empty(struct request *request, struct error *err);
/* Copies the data. */
int reply_bytes(struct request *request, unsigned status, const char *type, const void *data,
		size_t size_bytes, struct error *err);
/* `type` may be NULL, and the size MHD_SIZE_UNKNOWN. */
int reply_stream(struct request *request, unsigned status, const char *type, uint64_t size_bytes,
		 handler_fn *fill, struct error *err);

/* failures.c */

unsigned failure_status(const struct request *request, const struct error *err);
json_t *failure_body(const struct request *request, const struct error *err);

/* figures.c */

void figures_count_connection(int change);
uint64_t figures_connections(void);
/* Counts it, and logs its line. */
void figures_note_request(const struct request *request);
handler_fn serve_health, serve_figures;

/* routes.c: checks who asks, and sets `finish`. */
handler_fn route_request;

/* leases.c: what outlasts the server. A lease is never changed, only replaced. */

int leases_load(struct error *err);
/* Both results are the caller's. */
json_t *lease_find(const char *id, struct error *err);
json_t *leases_all(void);
int lease_store(json_t *lease, struct error *err);
/* The same, unless a cap is in the way. */
int lease_admit(json_t *lease, struct error *err);
void lease_drop(const char *id);
/* One caller at a time holds a sandbox, to change it. It gives a copy of the lease to change. */
json_t *lease_hold(const char *id, bool waits, struct error *err);
void lease_let_go(json_t **lease);
#define AUTO_HELD __attribute__((cleanup(lease_let_go)))

/* create.c */
handler_fn serve_create, serve_fork;

/* lifecycle.c */

handler_fn serve_kill, serve_timeout, serve_pause, serve_connect, serve_network;
bool sandbox_is_running(tinyvm *vm);
/* `rules` is an array of strings. */
int sandbox_replace_rules(const json_t *lease, const json_t *rules, struct error *err);
/* For a request to a paused sandbox. Fails with ESRCH unless its lease lets traffic resume it. */
int sandbox_wake(const char *id, struct error *err);
/* For one that someone starts by hand, whose deadline would otherwise be long past. */
int sandbox_resume(const char *id, struct error *err);
/* Makes the leases agree with the sandboxes, after a time without a server. */
int sandboxes_reconcile(struct error *err);
void sandboxes_expire(void);

/* listing.c */

json_t *describe_sandbox(const json_t *lease, bool with_tokens);
/* Takes an array of [KEY, ITEM], and answers with the items of the page that was asked for. */
int reply_page(struct request *request, json_t *keyed, struct error *err);
handler_fn serve_list, serve_list_running, serve_get, serve_usage;

/* snapshots.c */

handler_fn serve_snapshot, serve_snapshot_list, serve_snapshot_remove;
/* What a lease takes from a template: its "source", "is_snapshot", "user", "env" and sizes. */
json_t *template_find(const char *name, struct error *err);

/* accounts.c: the guest's users, and the paths and entries that depend on them. */

struct account {
	tinyvm_config *config; /* for calls as that user */
	char *user, *passwd, *groups;
};

/* `user` may be NULL for the one in the Authorization header, or else the sandbox's. */
int account_open(struct request *request, const char *user, struct account *account,
		 struct error *err);
/* For /files. Only the query names the user, since a URL's signature covers no header. */
int account_open_for_file(struct request *request, struct account *account, struct error *err);
void account_close(struct account *account);
#define AUTO_ACCOUNT __attribute__((cleanup(account_close)))
/* Makes a path absolute, from the user's home. free(3) it. */
char *account_path(struct request *request, struct account *account, const char *path,
		   struct error *err);
json_t *account_entry(struct request *request, struct account *account, const char *path,
		      const tinyvm_file_info *file);

/* processes.c */
handler_fn serve_start, serve_attach, serve_processes, serve_input, serve_close_stdin, serve_resize,
	serve_signal;
/* filesystem.c */
handler_fn serve_stat, serve_mkdir, serve_move, serve_list_directory, serve_remove;
/* watches.c */
handler_fn serve_watch, serve_watcher_create, serve_watcher_read, serve_watcher_remove;
/* download.c, upload.c, ports.c. Those that begin are called before the body comes. */
handler_fn serve_download, begin_upload, begin_forwarding;
