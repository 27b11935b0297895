/* Looks up a user of the image, and takes that user's rights. It may block, so it is for children.
 */
#include <grp.h>
#include <pwd.h>
#include <string.h>

#include "init/init.h"
#include "init/process.h"

static bool parse_id(const char *text, uint32_t *id)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	*id = (uint32_t)value;
	return *text >= '0' && *text <= '9' && !*end && value < UINT32_MAX;
}

int user_find(const char *text, struct user *user, struct error *err)
{
	AUTO_FREE char *name = strdup(setup_or(text, "user", "0"));
	char *group_name = name ? strchr(name, ':') : NULL;
	uint32_t id = 0;

	if (!name)
		return error_sys(err, "cannot look up the user");
	if (group_name)
		*group_name++ = '\0';
	bool numeric = parse_id(name, &id);
	const struct passwd *entry = numeric ? getpwuid(id) : getpwnam(name);

	if (entry)
		*user = (struct user){entry->pw_uid,
				      entry->pw_gid,
				      entry->pw_name,
				      entry->pw_dir,
				      *entry->pw_shell ? entry->pw_shell : "/bin/sh",
				      true};
	else if (numeric || !strcmp(name, "root"))
		*user = (struct user){id,	 0,   id ? NULL : "root", id ? "/" : "/root",
				      "/bin/sh", true};
	else
		return error_set(
			err, ENOENT,
			"the image has no user '%s'; give one from its /etc/passwd, or a number",
			name);
	user->has_own_groups &= !group_name;
	if (!group_name || parse_id(group_name, &user->gid))
		return 0;
	const struct group *group = getgrnam(group_name);

	if (!group)
		return error_set(err, ENOENT, "the image has no group '%s'", group_name);
	user->gid = group->gr_gid;
	return 0;
}

int user_become(const struct user *user, struct error *err)
{
	if (user->uid && user->name && user->has_own_groups &&
	    initgroups(user->name, user->gid) < 0 && errno != ENOENT)
		return error_sys(err, "cannot join the groups of %s", user->name);
	if (setgid(user->gid) < 0 || setuid(user->uid) < 0)
		return error_sys(err, "cannot become user %u", user->uid);
	return 0;
}
