/* The table of tools, which gives both their schemas and the check of their arguments. */
#include <string.h>

#include "tools/mcp/mcp.h"

#define MAX_COUNT 1e15

static int publish_port(struct mcp_call *call, struct error *err)
{
	uint64_t port = mcp_count(call, "port");
	char ports[32];

	if (!port || port > UINT16_MAX)
		return error_set(err, EINVAL, "port must be from 1 to 65535");
	AUTO_SANDBOX struct mcp_sandbox *sandbox = mcp_sandbox_take(mcp_text(call, "sandbox"), err);

	/* The host chooses its own port, and it is on the loopback. */
	snprintf(ports, sizeof(ports), "0:%" PRIu64, port);
	AUTO_ANSWER tinyvm_record *answer =
		sandbox ? tinyvm_publish(sandbox->vm, ports, err) : NULL;

	buf_printf(&call->text, "%s", answer_text(answer, "url"));
	return answer ? 0 : -1;
}

static int snapshot(struct mcp_call *call, struct error *err)
{
	buf_printf(&call->text, "Saved as snapshot '%s'.", mcp_text(call, "name"));
	return mcp_sandbox_save(mcp_text(call, "sandbox"), mcp_text(call, "name"), err);
}

static int restore(struct mcp_call *call, struct error *err)
{
	buf_printf(&call->text, "Restored snapshot '%s'.", mcp_text(call, "name"));
	return mcp_sandbox_restore(mcp_text(call, "sandbox"), mcp_text(call, "name"), err);
}

static int fork_sandbox(struct mcp_call *call, struct error *err)
{
	buf_printf(&call->text, "The copy runs as sandbox '%s'.", mcp_text(call, "name"));
	return mcp_sandbox_fork(mcp_text(call, "sandbox"), mcp_text(call, "name"), err);
}

static int remove_sandbox(struct mcp_call *call, struct error *err)
{
	buf_printf(&call->text, "Removed sandbox '%s'.", mcp_text(call, "name"));
	return mcp_sandbox_remove(mcp_text(call, "name"), err);
}

/* clang-format off */
#define SANDBOX {"sandbox", MCP_TEXT, false, "Which sandbox; by default \"" MCP_MAIN_SANDBOX "\""}
#define PATH(what) {"path", MCP_TEXT, true, what "; a relative path starts at the working directory"}

static const struct mcp_tool tools[] = {
	{"run", "Run a shell command in the sandbox. The answer has its output, of which a long one keeps only its start and end, and any exit status but 0.",
	 mcp_run, false, {
		{"command", MCP_TEXT, true, "For bash, or for sh if the sandbox has no bash"},
		{"workdir", MCP_TEXT, false, "The directory to run it in"},
		{"stdin", MCP_DATA, false, "Its input"},
		{"timeout_seconds", MCP_COUNT, false, "End it after this long; by default 120"},
		{"background", MCP_SWITCH, false, "Answer at once and leave it running, as for a server. Send its output to a file."},
		SANDBOX}},
	{"read_file", "Read a text file in the sandbox, 64 KiB at a time.",
	 mcp_read_file, true, {PATH("The file"), {"offset", MCP_COUNT, false, "The byte to start at"}, SANDBOX}},
	{"write_file", "Write a file in the sandbox, in place of any that is there. Missing directories are made.",
	 mcp_write_file, false, {PATH("The file"), {"content", MCP_DATA, true, "All of its text"}, SANDBOX}},
	{"list_files", "List a directory of the sandbox, with each file's size in bytes.",
	 mcp_list_files, true, {{"path", MCP_TEXT, false, "The directory; by default the working directory"}, SANDBOX}},
	{"publish_port", "Let the user open a TCP port of the sandbox. The answer is its URL on the user's machine.",
	 publish_port, false, {{"port", MCP_COUNT, true, "The port in the sandbox"}, SANDBOX}},
	{"snapshot", "Save the sandbox's disk and running processes, to restore later. Directories that are shared with the user's machine are not saved.",
	 snapshot, false, {{"name", MCP_TEXT, true, "A name for the snapshot; an older one of that name is replaced"}, SANDBOX}},
	{"restore", "Put a sandbox back as a snapshot has it, dropping all that happened in it since. Ports have to be published again.",
	 restore, false, {{"name", MCP_TEXT, true, "The snapshot"},
		{"sandbox", MCP_TEXT, false, "The sandbox to replace, or the name of a new one; by default \"" MCP_MAIN_SANDBOX "\""}}},
	{"fork", "Start a copy of a sandbox, with its running processes. Shared directories are read-only in the copy.",
	 fork_sandbox, false, {{"name", MCP_TEXT, true, "The copy's name, to give other tools as their sandbox"}, SANDBOX}},
	{"remove_sandbox", "Delete a sandbox that fork or restore has made.",
	 remove_sandbox, false, {{"name", MCP_TEXT, true, "The sandbox"}}},
};
/* clang-format on */

static const char *const type_names[] = {"string", "string", "integer", "boolean"};

const struct mcp_tool *mcp_tool_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(tools); i++) {
		if (!strcmp(tools[i].name, name))
			return &tools[i];
	}
	return NULL;
}

static json_t *describe(const struct mcp_tool *tool)
{
	json_t *properties = json_object(), *required = json_array();

	for (const struct mcp_parameter *each = tool->parameters; each->name; each++) {
		json_object_set_new(properties, each->name,
				    json_pack("{ss ss}", "type", type_names[each->type],
					      "description", each->description));
		if (each->is_required)
			json_array_append_new(required, json_string(each->name));
	}
	return json_pack("{ss ss s{ss so so sb} s{sb}}", "name", tool->name, "description",
			 tool->description, "inputSchema", "type", "object", "properties",
			 properties, "required", required, "additionalProperties", false,
			 "annotations", "readOnlyHint", tool->only_reads);
}

json_t *mcp_tools_describe(void)
{
	json_t *list = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
		json_array_append_new(list, describe(&tools[i]));
	return list;
}

/* Some models give null for what they leave out. */
static int check_value(const struct mcp_parameter *parameter, const json_t *value,
		       struct error *err)
{
	double number = json_number_value(value);
	const bool fits[] = {json_is_string(value), json_is_string(value),
			     json_is_number(value) && number >= 0 && number <= MAX_COUNT &&
				     number == (double)(uint64_t)number,
			     json_is_boolean(value)};

	if (!value || json_is_null(value))
		return parameter->is_required
			       ? error_set(err, EINVAL, "%s is missing", parameter->name)
			       : 0;
	if (!fits[parameter->type])
		return error_set(err, EINVAL, "%s must be of the type %s%s", parameter->name,
				 type_names[parameter->type],
				 parameter->type == MCP_COUNT ? ", and not negative" : "");
	if (parameter->type == MCP_TEXT &&
	    strlen(json_string_value(value)) != json_string_length(value))
		return error_set(err, EINVAL, "%s has a NUL character", parameter->name);
	return 0;
}

int mcp_check_arguments(const struct mcp_call *call, struct error *err)
{
	const struct mcp_parameter *each;
	const char *key;
	json_t *value;

	json_object_foreach (call->arguments, key, value) {
		for (each = call->tool->parameters; each->name && strcmp(each->name, key) != 0;)
			each++;
		if (!each->name)
			return error_set(err, EINVAL, "%s has no argument '%.80s'",
					 call->tool->name, key);
	}
	for (each = call->tool->parameters; each->name; each++) {
		if (check_value(each, json_object_get(call->arguments, each->name), err) < 0)
			return -1;
	}
	return 0;
}
