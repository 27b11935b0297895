/* Reads a subcommand's options, operands and command. Options may stand before or after operands.
 */
#include <limits.h>
#include <string.h>

#include "tools/tinyvm/cli.h"

#define OWN_OPTION (1U << 31)

bool args_option_at(const struct subcommand *subcommand, size_t index, tinyvm_option *option)
{
	for (const struct own_option *own = subcommand->own_options; own && own->name; own++) {
		if (!index--) {
			*option = (tinyvm_option){own->name, own->letter, own->argument, OWN_OPTION,
						  .help = own->help};
			return true;
		}
	}
	for (size_t i = 0; tinyvm_option_at(i); i++) {
		if (tinyvm_option_at(i)->flags & subcommand->settings && !index--) {
			*option = *tinyvm_option_at(i);
			return true;
		}
	}
	return false;
}

bool args_has(const struct invocation *call, const char *own_option)
{
	return record_get(&call->own, own_option, 0);
}

int args_count(const struct invocation *call, const char *own_option, uint64_t least,
	       uint64_t *count, struct error *err)
{
	const char *text = record_get(&call->own, own_option, 0);

	if (!text)
		return 0;
	*count = strtoull(text, NULL, 10);
	if (!*text || text[strspn(text, "0123456789")] || *count < least || *count > INT32_MAX)
		return error_set(err, EINVAL,
				 "--%s '%.80s': give a whole number, from %" PRIu64 " on",
				 own_option, text, least);
	return 0;
}

static const char *option_name(size_t index, void *context)
{
	tinyvm_option option;

	return args_option_at(context, index, &option) ? option.name : NULL;
}

struct parser {
	struct invocation *call;
	char **next;
	struct error *err;
};

/* `value` is what was attached to the option, or NULL. */
static int take(struct parser *parser, const tinyvm_option *option, const char *value)
{
	if (!value && (!option->argument || option->flags & TINYVM_VALUE_OPTIONAL))
		value = option->argument ? "-" : "true";
	else if (value && !option->argument && option->flags & OWN_OPTION)
		return error_set(parser->err, EINVAL, "--%s takes no value", option->name);
	if (!value && *parser->next && strcmp(*parser->next, "--") != 0)
		value = *parser->next++;
	if (!value)
		return error_set(parser->err, EINVAL, "--%s needs a value: --%s %s", option->name,
				 option->name, option->argument);
	record_add(option->flags & OWN_OPTION ? &parser->call->own : &parser->call->settings,
		   RECORD_TEXT, option->name, value);
	return 0;
}

static int take_long(struct parser *parser, const char *word)
{
	const struct subcommand *subcommand = parser->call->subcommand;
	const char *equals = strchr(word, '=');
	AUTO_FREE char *name = strndup(word, strcspn(word, "="));
	tinyvm_option option;

	if (!name)
		return error_set(parser->err, ENOMEM, "out of memory");
	for (size_t i = 0; args_option_at(subcommand, i, &option); i++) {
		if (!strcmp(name, option.name) || (option.alias && !strcmp(name, option.alias)))
			return take(parser, &option, equals ? equals + 1 : NULL);
	}
	const char *nearest = tinyvm_option_named(name)
				      ? NULL
				      : text_nearest(name, option_name, (void *)subcommand);

	if (nearest)
		return error_set(parser->err, EINVAL, "unknown option --%.80s; did you mean --%s?",
				 name, nearest);
	return error_set(parser->err, EINVAL, "%s has no option --%.80s; see `tinyvm %s --help`",
			 subcommand->name, name, subcommand->name);
}

static int take_letters(struct parser *parser, const char *letters)
{
	const struct subcommand *subcommand = parser->call->subcommand;

	for (; *letters; letters++) {
		tinyvm_option option;
		size_t i = 0;
		bool found;

		while ((found = args_option_at(subcommand, i++, &option)) &&
		       option.letter != *letters)
			;
		if (!found)
			return error_set(parser->err, EINVAL,
					 "%s has no option -%c; see `tinyvm %s --help`",
					 subcommand->name, *letters, subcommand->name);
		if (option.argument)
			return take(parser, &option,
				    letters[1] ? letters + 1 + (letters[1] == '=') : NULL);
		if (take(parser, &option, NULL) < 0)
			return -1;
	}
	return 0;
}

static int take_words(struct parser *parser)
{
	struct invocation *call = parser->call;
	const struct subcommand *subcommand = call->subcommand;
	bool options_ended = false;

	while (*parser->next) {
		char *word = *parser->next;
		bool is_option = !options_ended && word[0] == '-' && word[1];

		if (!is_option && subcommand->takes_command &&
		    (options_ended || call->operand_count == subcommand->max_operands))
			break;
		parser->next++;
		if (!is_option)
			call->operands[call->operand_count++] = word;
		else if (!strcmp(word, "--"))
			options_ended = true;
		else if (!strcmp(word, "--help") || !strcmp(word, "-h"))
			return 1;
		else if ((word[1] == '-' ? take_long(parser, word + 2)
					 : take_letters(parser, word + 1)) < 0)
			return -1;
	}
	call->command = parser->next;
	return 0;
}

/* Applies what was typed to the config: every --config first, wherever it stood. */
static int args_apply(struct invocation *call, struct error *err)
{
	struct record_entry entry;

	for (int files = 1; files >= 0; files--) {
		for (struct reader all = record_reader(&call->settings);
		     record_next(&all, &entry);) {
			if (setting_is_file(entry.key) == files &&
			    tinyvm_config_set(call->config, entry.key, entry.value, err) < 0)
				return files ? -1 : error_set(err, err->code, "--%s", err->text);
		}
	}
	return 0;
}

/* Puts the name of this directory's sandbox in the place of a "." or of a name that is left out. */
static int name_project(struct invocation *call, struct error *err)
{
	static char name[NAME_MAX + 1];
	unsigned names = call->subcommand->names;
	bool is_left_out = !call->operand_count && names & NAMES_OPTIONAL;
	size_t count = names & NAMES_ALL ? call->operand_count
					 : MIN(call->operand_count, names & NAMES_FIRST ? 1 : 0);

	for (size_t i = 0; i < count + is_left_out; i++) {
		if (!is_left_out && strcmp(call->operands[i], ".") != 0)
			continue;
		AUTO_VM tinyvm *vm = tinyvm_open_project(NULL, err);

		/* Outside a project, the usage says more. */
		if (!vm)
			return is_left_out && err->code != ENOTUNIQ ? 0 : -1;
		snprintf(name, sizeof(name), "%s", tinyvm_name(vm));
		call->operands[i] = name;
	}
	call->operand_count += is_left_out;
	return 0;
}

int args_parse(struct invocation *call, char **argv, struct error *err)
{
	const struct subcommand *subcommand = call->subcommand;
	struct parser parser = {call, argv, err};
	size_t count = 0;

	while (argv[count])
		count++;
	call->operands = calloc(count + 1, sizeof(*argv));
	int result = call->operands ? take_words(&parser) : error_set(err, ENOMEM, "out of memory");

	if (!result)
		result = args_apply(call, err) ?: name_project(call, err);
	if (!result && (call->operand_count < subcommand->min_operands ||
			call->operand_count > subcommand->max_operands))
		return error_set(err, EINVAL, "too %s arguments; usage: tinyvm %s %s",
				 call->operand_count < subcommand->min_operands ? "few" : "many",
				 subcommand->name, subcommand->usage);
	return result;
}
