/* Describes the caller's command outside the lab, and becomes that command inside it. */
#include "tools/lab/job.h"

#include <grp.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/lab/link.h"

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

/* A background job would be stopped for changing the terminal's modes, so it gets pipes. */
static void describe_terminal(struct job_settings *settings)
{
	pid_t foreground = tcgetpgrp(STDIN_FILENO);

	if (!isatty(STDOUT_FILENO) || tcgetattr(STDIN_FILENO, &settings->modes) < 0 ||
	    (foreground > 0 && foreground != getpgrp()))
		return;
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &settings->window);
	for (int fd = 0; fd < LINK_STREAMS; fd++)
		settings->on_terminal[fd] = isatty(fd);
}

int job_describe(char **arguments, const struct buf *environment, struct job_settings *settings,
		 struct buf *out, struct error *err)
{
	static gid_t groups[NGROUPS_MAX];
	AUTO_FREE char *directory = getcwd(NULL, 0);
	uint32_t argument_count = 0, variable_count = 0;

	if (!directory)
		return error_sys(err, "cannot find the working directory");
	int group_count = getgroups(NGROUPS_MAX, groups);

	*settings = (struct job_settings){.uid = geteuid(),
					  .gid = getegid(),
					  .umask = umask(0),
					  .group_count = (uint32_t)MAX(group_count, 0)};
	umask(settings->umask);
	getrlimit(RLIMIT_NOFILE, &settings->open_files);
	describe_terminal(settings);
	buf_put(out, settings, sizeof(*settings));
	buf_put(out, groups, settings->group_count * sizeof(*groups));
	buf_put_string(out, directory);

	while (arguments[argument_count])
		argument_count++;
	buf_put_u32(out, argument_count);
	for (uint32_t i = 0; i < argument_count; i++)
		buf_put_string(out, arguments[i]);

	for (size_t i = 0; i < buf_size(environment); i++)
		variable_count += !buf_data(environment)[i];
	buf_put_u32(out, variable_count);
	buf_put(out, buf_data(environment), buf_size(environment));
	return out->failed ? error_set(err, ENOMEM, "out of memory") : 0;
}

static char **parse_strings(struct reader *bytes)
{
	size_t count = reader_u32(bytes);
	char **strings = calloc(count + 1, sizeof(*strings));

	for (size_t i = 0; strings && i < count; i++)
		strings[i] = (char *)reader_string(bytes);
	return strings;
}

int job_parse(struct reader *bytes, struct job *job)
{
	const void *settings = reader_bytes(bytes, sizeof(job->settings));

	*job = (struct job){0};
	if (!settings)
		return -1;
	memcpy(&job->settings, settings, sizeof(job->settings));

	size_t groups_bytes = job->settings.group_count * sizeof(gid_t);
	const void *groups = reader_bytes(bytes, groups_bytes);

	job->groups = malloc(groups_bytes + sizeof(gid_t));
	job->directory = reader_string(bytes);
	job->arguments = parse_strings(bytes);
	job->environment = parse_strings(bytes);
	if (bytes->failed || !job->groups || !job->arguments || !job->arguments[0] ||
	    !job->environment)
		return -1;
	memcpy(job->groups, groups, groups_bytes);
	return 0;
}

void job_free(struct job *job)
{
	free(job->groups);
	free(job->arguments);
	free(job->environment);
}

static int inherit(const struct job *job, struct error *err)
{
	const struct job_settings *settings = &job->settings;

	umask(settings->umask);
	/* A limit above this kernel's ceiling is refused, and its default then serves. */
	setrlimit(RLIMIT_NOFILE, &settings->open_files);
	if (chdir(job->directory) < 0)
		return error_set(
			err, errno,
			"cannot enter %s in the lab (%s); start from a directory outside /dev, /proc, /run and /sys",
			job->directory, strerror(errno));
	if (setgroups(settings->group_count, job->groups) < 0 || setgid(settings->gid) < 0 ||
	    setuid(settings->uid) < 0)
		return error_sys(err, "cannot become user %u in the lab", settings->uid);
	environ = job->environment;
	return 0;
}

int job_execute(const struct job *job, struct error *err)
{
	if (inherit(job, err) < 0)
		return LAB_EXIT_FAILURE;
	execvp(job->arguments[0], job->arguments);
	error_format_errno(err, "cannot run %s", job->arguments[0]);
	return err->code == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}
