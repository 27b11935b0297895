/* Answers the messages of both eras of the protocol: those that open with `initialize`, and later
 * ones. */
#include <string.h>

#include "tools/mcp/mcp.h"

#define MODERN_VERSION "2026-07-28"
#define META "io.modelcontextprotocol/"
/* The tools never change while the server runs. */
#define LIST_TTL_MS 3600000
#define INSTRUCTIONS \
	"These tools act in a Linux virtual machine, not on the user's own machine. It boots at " \
	"the first call. Files and background processes last from one call to the next. The user " \
	"has chosen what it can reach, and no tool changes that."

enum {
	PARSE_ERROR = -32700,
	INVALID_REQUEST = -32600,
	METHOD_NOT_FOUND = -32601,
	INVALID_PARAMS = -32602,
	INTERNAL_ERROR = -32603,
	UNSUPPORTED_VERSION = -32022,
};

/* The newest first. */
static const char *const legacy_versions[] = {"2025-11-25", "2025-06-18", "2025-03-26",
					      "2024-11-05"};

static json_t *refuse(json_t *id, int code, const char *message)
{
	return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
			 "message", json_of_text(message));
}

json_t *mcp_refuse_oversized(void)
{
	return refuse(NULL, INVALID_REQUEST, "a message may have at most 16 MiB");
}

static json_t *identity(void)
{
	return json_pack("{ss ss}", "name", "tinyvm", "version", tinyvm_version());
}

/* Takes the result. */
static json_t *succeed(json_t *id, bool is_modern, json_t *result)
{
	if (!result)
		return refuse(id, INTERNAL_ERROR, "out of memory");
	if (is_modern)
		json_object_update_new(result, json_pack("{ss s{so}}", "resultType", "complete",
							 "_meta", META "serverInfo", identity()));
	return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", id, "result", result);
}

static json_t *cacheable(json_t *result)
{
	json_object_update_new(result,
			       json_pack("{si ss}", "ttlMs", LIST_TTL_MS, "cacheScope", "private"));
	return result;
}

static const char *find_legacy_version(const char *wanted)
{
	for (size_t i = 0; wanted && i < ARRAY_SIZE(legacy_versions); i++) {
		if (!strcmp(wanted, legacy_versions[i]))
			return legacy_versions[i];
	}
	return NULL;
}

static json_t *all_versions(void)
{
	json_t *versions = json_pack("[s]", MODERN_VERSION);

	for (size_t i = 0; i < ARRAY_SIZE(legacy_versions); i++)
		json_array_append_new(versions, json_string(legacy_versions[i]));
	return versions;
}

static json_t *initialize(const json_t *params)
{
	const char *version =
		find_legacy_version(json_string_value(json_object_get(params, "protocolVersion")));

	return json_pack("{ss s{s{}} so ss}", "protocolVersion",
			 version ? version : legacy_versions[0], "capabilities", "tools",
			 "serverInfo", identity(), "instructions", INSTRUCTIONS);
}

static json_t *discover(void)
{
	return cacheable(json_pack("{so s{s{}} ss}", "supportedVersions", all_versions(),
				   "capabilities", "tools", "instructions", INSTRUCTIONS));
}

static json_t *refuse_version(json_t *id, const char *wanted)
{
	json_t *answer =
		refuse(id, UNSUPPORTED_VERSION, "that version of the protocol is not supported");

	json_object_set_new(json_object_get(answer, "error"), "data",
			    json_pack("{so ss}", "supported", all_versions(), "requested", wanted));
	return answer;
}

void mcp_call_free(struct mcp_call *call)
{
	json_decref(call->id);
	json_decref(call->arguments);
	close_fd(&call->cancel_fd);
	buf_free(&call->text);
	free(call);
}

json_t *mcp_answer_call(struct mcp_call *call, const struct error *failure)
{
	struct buf *text = &call->text;

	if (failure) {
		buf_free(text);
		buf_printf(text, "%s", failure->text);
	}
	/* A NUL would end the text, so it becomes a byte that is shown as one that is not UTF-8. */
	for (size_t i = 0; i < buf_size(text); i++)
		buf_data(text)[i] = buf_data(text)[i] ? buf_data(text)[i] : 0xff;
	buf_put_u8(text, '\0');
	return succeed(call->id, call->is_modern,
		       text->failed ? NULL
				    : json_pack("{s[{ss so}] sb}", "content", "type", "text",
						"text", json_of_text((const char *)buf_data(text)),
						"isError", failure || call->has_failed));
}

/* A model can mend its arguments, so bad ones are the call's result and no error of the protocol.
 */
static struct mcp_reaction call_tool(json_t *id, bool is_modern, const json_t *params)
{
	const char *name = json_string_value(json_object_get(params, "name"));
	const struct mcp_tool *tool = name ? mcp_tool_named(name) : NULL;
	json_t *arguments = json_object_get(params, "arguments");
	struct error err;

	if (!tool)
		return (struct mcp_reaction){
			.answer = refuse(id, INVALID_PARAMS, "there is no such tool")};
	if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
		return (struct mcp_reaction){
			.answer = refuse(id, INVALID_PARAMS, "arguments must be an object")};
	struct mcp_call *call = malloc(sizeof(*call));

	if (!call)
		return (struct mcp_reaction){.answer = succeed(id, is_modern, NULL)};
	*call = (struct mcp_call){json_incref(id), json_incref(arguments), tool, is_modern,
				  .cancel_fd = -1};
	if (mcp_check_arguments(call, &err) == 0)
		return (struct mcp_reaction){.call = call};
	json_t *answer = mcp_answer_call(call, &err);

	mcp_call_free(call);
	return (struct mcp_reaction){.answer = answer};
}

static struct mcp_reaction take_request(json_t *id, const char *method, const json_t *params)
{
	const char *version = json_string_value(
		json_object_get(json_object_get(params, "_meta"), META "protocolVersion"));
	bool is_modern = version && !strcmp(version, MODERN_VERSION);
	json_t *answer;

	if (version && !is_modern && !find_legacy_version(version)) {
		answer = refuse_version(id, version);
	} else if (!strcmp(method, "tools/call")) {
		return call_tool(id, is_modern, params);
	} else if (!strcmp(method, "tools/list")) {
		json_t *list = json_pack("{so}", "tools", mcp_tools_describe());

		answer = succeed(id, is_modern, is_modern ? cacheable(list) : list);
	} else if (!strcmp(method, "initialize")) {
		answer = succeed(id, false, initialize(params));
	} else if (!strcmp(method, "server/discover")) {
		answer = succeed(id, true, discover());
	} else if (!strcmp(method, "ping")) {
		answer = succeed(id, is_modern, json_object());
	} else {
		answer = refuse(id, METHOD_NOT_FOUND, "this server has only tools");
	}
	return (struct mcp_reaction){.answer = answer};
}

struct mcp_reaction mcp_take_message(const char *line, size_t size_bytes)
{
	json_error_t fault;
	json_auto_t *message =
		json_loadb(line, size_bytes, JSON_ALLOW_NUL | JSON_DECODE_ANY, &fault);
	const char *method = json_string_value(json_object_get(message, "method"));
	json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
	bool has_id = json_is_string(id) || json_is_number(id);

	if (!message)
		return (struct mcp_reaction){.answer = refuse(NULL, PARSE_ERROR, fault.text)};
	/* We ask nothing, so no answer is for us. */
	if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
		return (struct mcp_reaction){0};
	if (!method || (id && !has_id))
		return (struct mcp_reaction){
			.answer = refuse(has_id ? id : NULL, INVALID_REQUEST,
					 "each line must be one object, with a method")};
	if (id)
		return take_request(id, method, params);
	if (!strcmp(method, "notifications/cancelled"))
		return (struct mcp_reaction){
			.cancelled_id = json_incref(json_object_get(params, "requestId"))};
	return (struct mcp_reaction){0};
}
