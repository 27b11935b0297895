/* "shared-login": one directory, for each profile, in which an agent keeps its login. */
#include <stdio.h>

#include "sandbox/project/project.h"

#define GUEST_LOGIN "/var/lib/tinyvm-login"

int login_add(tinyvm_config *config, const struct spec *spec, struct error *err)
{
	char area[sizeof(STORE_LOGINS) + NAME_MAX_BYTES + 1];
	struct store home = {0};

	if (!spec->profile || !spec->login_variable)
		return error_set(
			err, EINVAL,
			"--shared-login needs a profile with a login-variable, such as claude's; leave it out, or add --login-variable NAME to a profile");
	snprintf(area, sizeof(area), STORE_LOGINS "/%s", spec->profile);
	AUTO_CLOSE int fd = context_home(config->context, home.home, err) < 0
				    ? -1
				    : store_open_area(&home, area, err);

	if (fd < 0 || config_put_format(config, SETTING(shares), err, "%s/%s:" GUEST_LOGIN,
					home.home, area) < 0)
		return -1;
	return config_put_format(config, SETTING(env), err, "%s=" GUEST_LOGIN,
				 spec->login_variable);
}

/* Through the guest, since a guest may have left links in that directory. */
int login_copy_files(tinyvm *vm, const struct spec *spec, struct error *err)
{
	for (size_t i = 0; i < spec->login_files.count; i++) {
		const char *path = spec->login_files.items[i];

		if (access(path, F_OK) == 0 &&
		    tinyvm_copy_in(vm, path, GUEST_LOGIN, NULL, NULL, err) < 0)
			return error_prefix(err, "--login-file");
	}
	return 0;
}
