/* The commands that only tell: state, list and features. */
#include <dirent.h>

#include "tools/runtime/runtime.h"

/* Takes the value. */
static int print_json(json_t *value, struct error *err)
{
	int result = json_dumpf(value, stdout, JSON_STYLE);

	json_decref(value);
	return result < 0 || puts("") < 0 ? error_sys(err, "cannot write") : 0;
}

int run_state(struct error *err)
{
	AUTO_JSON json_t *state = state_load(arguments.id, err);

	return state ? print_json(state_describe(state), err) : -1;
}

int run_list(struct error *err)
{
	AUTO_JSON json_t *all = json_array();
	struct dirent **names = NULL;
	int count = scandir(arguments.root, &names, NULL, alphasort);

	if (count < 0 && errno != ENOENT)
		return error_sys(err, "cannot list %s", arguments.root);
	for (int i = 0; i < count; i++) {
		AUTO_JSON json_t *state =
			*names[i]->d_name == '.' ? NULL : state_load(names[i]->d_name, err);

		if (state)
			json_array_append_new(all, state_describe(state));
		free(names[i]);
	}
	free(names);
	if (!arguments.is_quiet && !strcmp(arguments.format, "json"))
		return print_json(json_incref(all), err);
	if (!arguments.is_quiet)
		printf("%-24s %-8s %-9s %-21s %s\n", "ID", "PID", "STATUS", "CREATED", "BUNDLE");
	for (size_t i = 0; i < json_array_size(all); i++) {
		const json_t *each = json_array_get(all, i);

		if (arguments.is_quiet)
			puts(member_text(each, "id"));
		else
			printf("%-24s %-8d %-9s %-21s %s\n", member_text(each, "id"),
			       (int)member_number(each, "pid"), member_text(each, "status"),
			       member_text(each, "created"), member_text(each, "bundle"));
	}
	return 0;
}

static json_t *names_of(const struct named *table)
{
	json_t *names = json_array();

	for (; table->name; table++)
		json_array_append_new(names, json_string(table->name));
	return names;
}

int run_features(struct error *err)
{
	/* clang-format off */
	return print_json(json_pack("{ss ss s[ssss] so s{s[ssssss] so s{sbsbsbsb} s{sb so so so} s{sb} s{sb}}}",
		"ociVersionMin", "1.0.0",
		"ociVersionMax", "1.2.0",
		"hooks", "prestart", "createRuntime", "poststart", "poststop",
		"mountOptions", names_of(mount_flag_names),
		"linux",
			"namespaces", "cgroup", "ipc", "mount", "network", "pid", "uts",
			"capabilities", names_of(capability_names),
			"cgroup", "v1", false, "v2", true, "systemd", true, "systemdUser", false,
			"seccomp", "enabled", true, "actions", names_of(seccomp_actions),
				"operators", names_of(seccomp_operators), "supportedFlags", names_of(seccomp_flags),
			"apparmor", "enabled", false,
			"selinux", "enabled", false), err);
	/* clang-format on */
}
