/* allow, deny and port, and what `run` says about denied names and published ports. */
#include <string.h>

#include "tools/tinyvm/cli.h"

int run_allow(struct invocation *call, struct error *err)
{
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);

	/* The config is only there to check every rule before the first is added. */
	for (size_t i = 1; vm && i < call->operand_count; i++) {
		if (tinyvm_config_set(call->config, "allow", call->operands[i], err) < 0)
			return -1;
	}
	for (size_t i = 1; vm && i < call->operand_count; i++) {
		if (tinyvm_allow(vm, call->operands[i], err) < 0)
			return -1;
	}
	return vm ? 0 : -1;
}

/* One rule that is not on the list does not keep the others on it. */
int run_deny(struct invocation *call, struct error *err)
{
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);
	int status = vm ? 0 : -1;

	for (size_t i = 1; vm && i < call->operand_count; i++) {
		if (tinyvm_deny(vm, call->operands[i], err) < 0) {
			say_error(err);
			status = STATUS_FAILED;
		}
	}
	return status;
}

int run_port(struct invocation *call, struct error *err)
{
	const char *ports = call->operands[1], *line;
	AUTO_VM tinyvm *vm = tinyvm_open(call->operands[0], err);
	AUTO_ANSWER tinyvm_record *answer = !vm	    ? NULL
					    : ports ? tinyvm_publish(vm, ports, err)
						    : tinyvm_inspect(vm, err);

	for (size_t i = 0; answer && (line = tinyvm_record_get(answer, ports ? "url" : "ports", i));
	     i++)
		puts(line);
	return answer ? 0 : -1;
}

void access_report_ports(tinyvm *vm)
{
	struct error ignored;
	AUTO_ANSWER tinyvm_record *facts = tinyvm_outcome(vm, &ignored);
	const char *line;

	for (size_t i = 0; facts && (line = tinyvm_record_get(facts, "ports", i)); i++)
		say("%s in the guest", line);
}

static bool was_allowed_since(const tinyvm_record *outcome, const char *rule)
{
	const char *allowed;
	size_t i = 0;

	while ((allowed = tinyvm_record_get(outcome, "allowed", i++)) && strcmp(allowed, rule) != 0)
		;
	return allowed;
}

void access_report_denials(const struct invocation *call, tinyvm *vm, const tinyvm_record *outcome)
{
	bool kept = (tinyvm_config_get(call->config, "name", 0) ||
		     tinyvm_config_number(call->config, "per-project")) &&
		    !tinyvm_config_number(call->config, "rm");
	AUTO_BUF struct buf rules = {0};
	const char *rule;

	for (size_t i = 0; (rule = tinyvm_record_get(outcome, "denied", i)); i++) {
		if (!was_allowed_since(outcome, rule))
			buf_printf(&rules, "%s %s", kept ? "" : " --allow", rule);
	}
	/* The keeper has checked that each is a rule, so none can mean anything else to a shell. */
	if (buf_size(&rules) && kept)
		fprintf(stderr,
			"tinyvm: the allow-list denied these; if you trust them, run: tinyvm allow %s%s\n",
			tinyvm_name(vm), buf_data(&rules));
	else if (buf_size(&rules))
		fprintf(stderr, "tinyvm: the allow-list denied these; if you trust them, add:%s\n",
			buf_data(&rules));
}
