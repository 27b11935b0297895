/* Finds where tinyvm's other programs and files are installed. */
#include "sandbox/settings/install.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "sandbox/tinyvm.h"

#ifndef TINYVM_PREFIX
#define TINYVM_PREFIX "/usr/local"
#endif
#define KEEPER_PATH "/libexec/tinyvm/tinyvm-keeper"

static bool has_keeper(const char *prefix)
{
	char path[PATH_MAX + sizeof(KEEPER_PATH)];

	snprintf(path, sizeof(path), "%s" KEEPER_PATH, prefix);
	return access(path, X_OK) == 0;
}

static bool cut_last_part(char *path)
{
	char *slash = strrchr(path, '/');

	if (slash)
		*slash = '\0';
	return slash;
}

/* From a file in PREFIX/bin or PREFIX/lib, or in PREFIX/libexec/tinyvm or PREFIX/lib/tinyvm. */
static bool cut_to_prefix(char *path)
{
	if (!cut_last_part(path))
		return false;
	bool may_be_deeper = !strcmp(basename(path), "tinyvm");

	return cut_last_part(path) &&
	       (has_keeper(path) || (may_be_deeper && cut_last_part(path) && has_keeper(path)));
}

int install_prefix(char prefix[PATH_MAX], struct error *err)
{
	static const char anchor;
	const char *chosen = secure_getenv("TINYVM_PREFIX");
	Dl_info library;

	if (chosen && *chosen) {
		if (realpath(chosen, prefix) && has_keeper(prefix))
			return 0;
		return error_set(err, ENOENT, "TINYVM_PREFIX is %s, which has no " KEEPER_PATH,
				 chosen);
	}
	if (dladdr(&anchor, &library) && library.dli_fname &&
	    strstr(library.dli_fname, "libtinyvm.so") && realpath(library.dli_fname, prefix) &&
	    cut_to_prefix(prefix))
		return 0;
	ssize_t length = readlink("/proc/self/exe", prefix, PATH_MAX - 1);

	prefix[MAX(length, 0)] = '\0';
	if (cut_to_prefix(prefix))
		return 0;
	snprintf(prefix, PATH_MAX, "%s", TINYVM_PREFIX);
	if (has_keeper(prefix))
		return 0;
	return error_set(
		err, ENOENT,
		"cannot find tinyvm-keeper; install tinyvm, or set TINYVM_PREFIX to where it is");
}

char *tinyvm_prefix(struct error *err)
{
	char prefix[PATH_MAX];

	if (install_prefix(prefix, err) < 0)
		return NULL;
	char *copy = strdup(prefix);

	if (!copy)
		error_set(err, ENOMEM, "out of memory");
	return copy;
}

const char *tinyvm_version(void)
{
	return TINYVM_VERSION;
}

static bool is_at(char path[PATH_MAX], const char *top, const char *middle, const char *file)
{
	return snprintf(path, PATH_MAX, "%s%s/tinyvm/%s", top, middle, file) < PATH_MAX &&
	       access(path, F_OK) == 0;
}

int install_find_file(const tinyvm_context *context, const char *folder, const char *name,
		      const char *ending, char path[PATH_MAX], struct error *err)
{
	const char *config_home = context_variable(context, "XDG_CONFIG_HOME");
	const char *home = context_variable(context, "HOME");
	char prefix[PATH_MAX], file[NAME_MAX];

	snprintf(file, sizeof(file), "%s/%s%s", folder, name, ending);
	if (config_home && *config_home == '/'
		    ? is_at(path, config_home, "", file)
		    : home && *home == '/' && is_at(path, home, "/.config", file))
		return 1;
	return install_prefix(prefix, err) < 0 ? -1 : is_at(path, prefix, "/share", file);
}
