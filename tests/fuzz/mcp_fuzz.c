/* What an MCP client sends, up to the point where a tool would run. */
#include "tests/fuzz/fuzz.h"
#include "tools/mcp/mcp.h"

#define SEED(text) (FUZZ_DRAFT(text), fuzz_seed())

void fuzz_set_up(void)
{
	SEED("{\"id\":1,\"method\":\"initialize\",\"params\":{\"protocolVersion\":\"2025-06-18\"}}");
	SEED("{\"id\":\"a\",\"method\":\"server/discover\",\"params\":{\"_meta\":{\"io.modelcontextprotocol/protocolVersion\":\"2026-07-28\"}}}");
	SEED("{\"id\":2,\"method\":\"tools/list\"}");
	SEED("{\"id\":3,\"method\":\"tools/call\",\"params\":{\"name\":\"run\",\"arguments\":{\"command\":\"a\",\"stdin\":\"\\u0000\",\"timeout_seconds\":5,\"background\":false}}}");
	SEED("{\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":3}}");
}

static void require_one_line(json_t *answer)
{
	AUTO_FREE char *text = json_dumps(answer, JSON_COMPACT);

	REQUIRE(text && !strchr(text, '\n'));
	REQUIRE(!json_object_get(answer, "result") != !json_object_get(answer, "error"));
	json_decref(answer);
}

void fuzz_run(struct reader *input)
{
	AUTO_FREE char *line = fuzz_text(*input);
	struct mcp_reaction reaction = mcp_take_message(line, input->size_bytes);
	struct mcp_call *call = reaction.call;

	json_decref(reaction.cancelled_id);
	if (reaction.answer)
		require_one_line(reaction.answer);
	if (!call)
		return;
	/* The tools rely on this. */
	for (const struct mcp_parameter *each = call->tool->parameters; each->name; each++)
		REQUIRE(!each->is_required || each->type > MCP_DATA || mcp_text(call, each->name));
	buf_put(&call->text, line, input->size_bytes);
	require_one_line(mcp_answer_call(call, NULL));
	mcp_call_free(call);
}
