/* Puts an error in the form that E2B's clients tell apart. */
#include "tools/serve/serve.h"

static const struct failure {
	int code;
	unsigned status;
	const char *connect_code;
} failures[] = {
	{EINVAL, 400, "invalid_argument"},
	{EISDIR, 400, "invalid_argument"},
	{ENOTDIR, 400, "invalid_argument"},
	{ENAMETOOLONG, 400, "invalid_argument"},
	{ELOOP, 400, "invalid_argument"},
	{E2BIG, 400, "invalid_argument"},
	{EKEYREJECTED, 401, "unauthenticated"},
	{EPERM, 403, "permission_denied"},
	{EACCES, 403, "permission_denied"},
	{EROFS, 403, "permission_denied"},
	{ENOENT, 404, "not_found"},
	{ENODATA, 404, "not_found"},
	{EEXIST, 409, "already_exists"},
	{ENOTEMPTY, 409, "already_exists"},
	{EBUSY, 409, "aborted"},
	{EMSGSIZE, 413, "resource_exhausted"},
	{EAGAIN, 429, "resource_exhausted"},
	{ECANCELED, 499, "canceled"},
	{ENOSYS, 501, "unimplemented"},
	{ENOTSUP, 501, "unimplemented"},
	{ESRCH, 502, "unavailable"},
	{ECONNRESET, 502, "unavailable"},
	{ECONNREFUSED, 502, "unavailable"},
	{EPROTO, 502, "unavailable"},
	{ETIMEDOUT, 504, "deadline_exceeded"},
	{ENOSPC, 507, "resource_exhausted"},
	{0, 500, "internal"},
};

static const struct failure *failure_of(const struct error *err)
{
	const struct failure *failure = failures;

	while (failure->code && failure->code != err->code)
		failure++;
	return failure;
}

unsigned failure_status(const struct request *request, const struct error *err)
{
	if (request->dialect == DIALECT_API && err->code == ESRCH)
		return MHD_HTTP_NOT_FOUND;
	return failure_of(err)->status;
}

json_t *failure_body(const struct request *request, const struct error *err)
{
	bool is_gone = (err->code == ESRCH || err->code == ECONNRESET) &&
		       request->dialect >= DIALECT_PLAIN;
	bool is_connect = request->dialect == DIALECT_UNARY || request->dialect == DIALECT_STREAM;

	/* Clients look for these words. */
	return json_pack(
		"{soso}", "code",
		is_connect ? json_string(failure_of(err)->connect_code)
			   : json_integer(failure_status(request, err)),
		"message",
		json_of_text(
			is_gone ? "The sandbox was not found: it is paused, or the sandbox was killed or reached its end of life"
				: err->text));
}
