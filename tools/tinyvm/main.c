/* Picks the subcommand, runs it, and turns its error into one line and status 125. */
#include <fcntl.h>
#include <string.h>

#include "tools/tinyvm/cli.h"

static const char *subcommand_name(size_t index, void *context)
{
	(void)context;
	return subcommand_at(index) ? subcommand_at(index)->name : NULL;
}

/* `group` is "", or a group's name and a space. */
static void refuse_command(const char *group, const char *word, const char *nearest,
			   struct error *err)
{
	if (nearest)
		error_set(
			err, EINVAL,
			"unknown command '%s%.80s'; did you mean '%s'? `tinyvm %s--help` lists them",
			group, word, nearest, group);
	else
		error_set(err, EINVAL, "unknown command '%s%.80s'; `tinyvm %s--help` lists them",
			  group, word, group);
}

static const struct subcommand *find_subcommand(const char *name, struct error *err)
{
	for (size_t i = 0; subcommand_at(i); i++) {
		if (!strcmp(name, subcommand_at(i)->name))
			return subcommand_at(i);
	}
	refuse_command("", name, text_nearest(name, subcommand_name, NULL), err);
	return NULL;
}

static const char *member_name(size_t index, void *group)
{
	const char *name = ((const struct subcommand *)group)->members[index].name;

	return name ? strchr(name, ' ') + 1 : NULL;
}

static const struct subcommand *find_member(const struct subcommand *group, const char *word,
					    struct error *err)
{
	for (size_t i = 0; word && member_name(i, (void *)group); i++) {
		if (!strcmp(word, member_name(i, (void *)group)))
			return &group->members[i];
	}
	char prefix[32];

	snprintf(prefix, sizeof(prefix), "%s ", group->name);
	if (word)
		refuse_command(prefix, word, text_nearest(word, member_name, (void *)group), err);
	else
		error_set(err, EINVAL, "%s needs a command; `tinyvm %s --help` lists them",
			  group->name, group->name);
	return NULL;
}

static bool asks_for_help(const char *word)
{
	return !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

static int dispatch(struct invocation *call, char **argv, struct error *err)
{
	if (!argv[0])
		return error_set(
			err, EINVAL,
			"no command was given; try `tinyvm run busybox`, or `tinyvm --help`");
	bool help = asks_for_help(argv[0]);

	if (!strcmp(argv[0], "--version") || !strcmp(argv[0], "version")) {
		printf("tinyvm %s\n", tinyvm_version());
		return 0;
	}
	if (help && !argv[1]) {
		help_overview(stdout);
		return 0;
	}
	if (!(call->subcommand = find_subcommand(argv[help], err)) ||
	    !(call->config = tinyvm_config_new(err)))
		return -1;
	if (call->subcommand->members) {
		const char *word = (++argv)[help];

		if (word ? asks_for_help(word) : help) {
			help_group(call->subcommand);
			return 0;
		}
		if (!(call->subcommand = find_member(call->subcommand, word, err)))
			return -1;
	}
	if (!call->subcommand->run)
		return run_elsewhere(help ? (char *[]){argv[1], "--help", NULL} : argv, err);
	int parsed = help ? 1 : args_parse(call, argv + 1, err);

	if (parsed > 0)
		help_subcommand(call->subcommand);
	if (!parsed)
		needless_check_keys(call);
	return parsed ? MIN(parsed, 0) : call->subcommand->run(call, err);
}

int main(int argc, char **argv)
{
	static struct invocation call;
	struct error err;

	call.started_ns = now_ns();
	/* A closed standard stream would be taken by the next socket, and get the guest's output.
	 */
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return STATUS_FAILED;
	}
	int status = dispatch(&call, argv + MIN(argc, 1), &err);

	if (status >= 0 && (fflush(stdout) == EOF || ferror(stdout)))
		status = error_sys(&err, "cannot write to stdout");
	if (status < 0)
		say_error(&err);
	return status < 0 ? STATUS_FAILED : status;
}
