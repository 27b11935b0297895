/* Runs one command, and reports its failure as engines expect. */
#include <fcntl.h>

#include "tools/runtime/runtime.h"

static const struct {
	const char *name;
	command_fn *run;
	bool takes_id;
} commands[] = {
	{"create", run_create, true}, {"start", run_start, true}, {"run", run_run, true},
	{"state", run_state, true},   {"kill", run_kill, true},	  {"delete", run_delete, true},
	{"exec", run_exec, true},     {"pause", run_pause, true}, {"resume", run_resume, true},
	{"ps", run_ps, true},	      {"list", run_list, false},  {"features", run_features, false},
};

void log_line(const char *level, const struct error *err)
{
	AUTO_CLOSE int fd =
		arguments.log ? open(arguments.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)
			      : -1;
	char when[32];
	struct tm parts;

	strftime(when, sizeof(when), "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
	AUTO_JSON json_t *entry =
		json_pack("{sssoss}", "level", level, "msg", json_of_text(err->text), "time", when);
	AUTO_FREE char *line = json_dumps(entry, JSON_COMPACT);

	if (fd >= 0 && line && !strcmp(arguments.log_format, "json"))
		dprintf(fd, "%s\n", line);
	else if (fd >= 0)
		dprintf(fd, "%s %s: %s\n", when, level, err->text);
	/* A container's stderr is its own, unless it fails to start. */
	if (fd < 0 || !strcmp(level, "error"))
		fprintf(stderr, "tinyvm-runtime: %s\n", err->text);
}

static int check_id(const char *id, struct error *err)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-.";

	if (!id)
		return error_set(err, EINVAL, "%s needs a container's id", arguments.command);
	if (!*id || *id == '.' || strlen(id) > 200 || id[strspn(id, allowed)])
		return error_set(
			err, EINVAL,
			"an id has 1 to 200 letters, digits and _+-., and no dot first; '%.80s' is none",
			id);
	return 0;
}

static int run(int argc, char **argv, struct error *err)
{
	int result = arguments_read(argc, argv, err);

	for (size_t i = 0; !result && i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(arguments.command, commands[i].name))
			return commands[i].takes_id && check_id(arguments.id, err) < 0
				       ? -1
				       : commands[i].run(err);
	}
	if (!result)
		return error_set(err, ENOTSUP,
				 "there is no command '%.40s'; see tinyvm-runtime --help",
				 arguments.command);
	return MIN(result, 0);
}

int main(int argc, char **argv)
{
	struct error err;
	int status = run(argc, argv, &err);

	if (status >= 0)
		return status;
	log_line("error", &err);
	return EXIT_FAILURE;
}
