/* Keeps a context, and answers from the process where there is none. */
#include "sandbox/settings/context.h"

#include <stdio.h>
#include <string.h>

#include "contracts/rule.h"

struct tinyvm_context {
	char home[PATH_MAX];
	char directory[PATH_MAX]; /* "" if it has none */
	char **variables;	  /* NAME=VALUE, up to a NULL */
	size_t variable_count;
	tinyvm_secret_fn *find_secret;
	void *secret_data;
	bool refuses_host;
};

tinyvm_context *tinyvm_context_new(const char *home, struct error *err)
{
	if (!home || *home != '/' || strlen(home) >= CONTEXT_MAX_HOME_BYTES) {
		error_set(err, EINVAL,
			  "'%.200s' cannot be a home; give an absolute path of under %d bytes",
			  home ? home : "", CONTEXT_MAX_HOME_BYTES);
		return NULL;
	}
	tinyvm_context *context = calloc(1, sizeof(*context));

	if (!context || !(context->variables = calloc(1, sizeof(char *)))) {
		free(context);
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	snprintf(context->home, sizeof(context->home), "%s", home);
	/* Where git and skopeo are is a matter of the host, and not of a tenant. */
	if (tinyvm_context_set_variable(context, "PATH", getenv("PATH"), err) == 0)
		return context;
	tinyvm_context_free(context);
	return NULL;
}

void tinyvm_context_free(tinyvm_context *context)
{
	if (!context)
		return;
	for (char **pair = context->variables; *pair; pair++) {
		explicit_bzero(*pair, strlen(*pair));
		free(*pair);
	}
	free(context->variables);
	free(context);
}

int tinyvm_context_set_directory(tinyvm_context *context, const char *path, struct error *err)
{
	char resolved[PATH_MAX];

	if (*path != '/')
		return error_set(err, EINVAL,
				 "'%.200s' cannot be a working directory; give an absolute path",
				 path);
	if (!realpath(path, resolved))
		return error_sys(err, "cannot find the working directory %s", path);
	memcpy(context->directory, resolved, sizeof(resolved));
	return 0;
}

/* Its place in the list, or the place of the NULL. */
static char **find_variable(char **pair, const char *name)
{
	size_t length = strlen(name);

	while (*pair && (strncmp(*pair, name, length) != 0 || (*pair)[length] != '='))
		pair++;
	return pair;
}

int tinyvm_context_set_variable(tinyvm_context *context, const char *name, const char *value,
				struct error *err)
{
	char *pair = NULL;

	if (!*name || strchr(name, '='))
		return error_set(err, EINVAL, "a variable's name cannot be empty or have a '='");
	char **grown =
		reallocarray(context->variables, context->variable_count + 2, sizeof(*grown));

	if (grown)
		context->variables = grown;
	if (!grown || (value && asprintf(&pair, "%s=%s", name, value) < 0))
		return error_set(err, ENOMEM, "out of memory");
	char **old = find_variable(grown, name);

	if (*old) {
		free(*old);
		*old = grown[--context->variable_count];
	}
	if (pair)
		grown[context->variable_count++] = pair;
	grown[context->variable_count] = NULL;
	return 0;
}

void tinyvm_context_set_secrets(tinyvm_context *context, tinyvm_secret_fn *find, void *data)
{
	context->find_secret = find;
	context->secret_data = data;
}

void tinyvm_context_refuse_host(tinyvm_context *context)
{
	context->refuses_host = true;
}

bool context_refuses_host(const tinyvm_context *context)
{
	return context && context->refuses_host;
}

char *const *context_environment(const tinyvm_context *context)
{
	static char *const none[] = {NULL};

	if (context)
		return context->variables;
	return environ ? environ : none;
}

const char *context_variable(const tinyvm_context *context, const char *name)
{
	if (!context)
		return getenv(name);
	const char *pair = *find_variable(context->variables, name);

	return pair ? pair + strlen(name) + 1 : NULL;
}

const char *context_secret(const tinyvm_context *context, const char *binding)
{
	char name[RULE_VARIABLE_BYTES];

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(binding, "@"), binding);
	const char *value = context && context->find_secret
				    ? context->find_secret(context->secret_data, name)
				    : context_variable(context, name);

	return value && *value ? value : NULL;
}

int context_directory(const tinyvm_context *context, char directory[PATH_MAX], struct error *err)
{
	if (!context)
		return getcwd(directory, PATH_MAX)
			       ? 0
			       : error_sys(err, "cannot tell the working directory");
	if (!*context->directory)
		return error_set(
			err, EINVAL,
			"the context has no working directory; set one, or give absolute paths");
	memcpy(directory, context->directory, PATH_MAX);
	return 0;
}

int context_absolute_path(const tinyvm_context *context, const char *path, char absolute[PATH_MAX],
			  struct error *err)
{
	bool is_relative = *path && *path != '/';
	char directory[PATH_MAX] = "";

	if (is_relative && context_directory(context, directory, err) < 0)
		return -1;
	if (snprintf(absolute, PATH_MAX, "%s%s%s", directory, is_relative ? "/" : "", path) >=
	    PATH_MAX)
		return error_set(err, ENAMETOOLONG, "the path %.200s... is too long", path);
	return 0;
}

int context_path(const tinyvm_context *context, const char *path, char usable[PATH_MAX],
		 struct error *err)
{
	if (context || strlen(path) >= PATH_MAX)
		return context_absolute_path(context, path, usable, err);
	memcpy(usable, path, strlen(path) + 1);
	return 0;
}

static int home_of_process(char home[PATH_MAX], struct error *err)
{
	static const char *const places[][2] = {{"TINYVM_HOME", ""},
						{"XDG_STATE_HOME", "/tinyvm"},
						{"HOME", "/.local/state/tinyvm"}};
	char top[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		const char *dir = getenv(places[i][0]);

		if (!dir || !*dir || (i && *dir != '/'))
			continue;
		if (context_absolute_path(NULL, dir, top, err) < 0 ||
		    snprintf(home, CONTEXT_MAX_HOME_BYTES, "%s%s", top, places[i][1]) >=
			    CONTEXT_MAX_HOME_BYTES)
			return error_set(err, ENAMETOOLONG, "set %s to a shorter, absolute path",
					 places[i][0]);
		return 0;
	}
	return error_set(err, ENOENT, "there is nowhere to keep state; set HOME or TINYVM_HOME");
}

char *tinyvm_home(struct error *err)
{
	char home[PATH_MAX];

	if (home_of_process(home, err) < 0)
		return NULL;
	char *copy = strdup(home);

	if (!copy)
		error_set(err, ENOMEM, "out of memory");
	return copy;
}

int context_home(const tinyvm_context *context, char home[PATH_MAX], struct error *err)
{
	if (!context)
		return home_of_process(home, err);
	memcpy(home, context->home, PATH_MAX);
	return 0;
}
