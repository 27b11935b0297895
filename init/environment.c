/* Gathers a command's variables. putenv would search all earlier ones for each. */
#include <search.h>
#include <stdio.h>
#include <string.h>

#include "init/init.h"
#include "init/process.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static void add(struct buf *pairs, const char *pair)
{
	buf_put(pairs, (const void *)&pair, sizeof(pair));
}

static void add_value(struct buf *pairs, const char *name, const char *value, const char *more)
{
	char *pair;

	if (asprintf(&pair, "%s=%s%s", name, value, more) < 0)
		pairs->failed = true;
	else
		add(pairs, pair);
}

static void add_defaults(struct buf *pairs, const struct command *command, const struct user *user)
{
	add_value(pairs, "PATH", strcmp(user->home, "/") ? user->home : "",
		  "/.local/bin:" SYSTEM_PATH);
	add_value(pairs, "HOME", user->home, "");
	add_value(pairs, "SHELL", user->shell, "");
	add_value(pairs, "HOSTNAME", setup_or("", "hostname", ""), "");
	if (user->name) {
		add_value(pairs, "USER", user->name, "");
		add_value(pairs, "LOGNAME", user->name, "");
	}
	if (command->flags & AGENT_TTY)
		add(pairs, "TERM=xterm");
	/* For the programs that bring their own CAs instead of reading the system's. */
	if (setup_get("ca", 0)) {
		add(pairs, "NODE_EXTRA_CA_CERTS=" TRUST_OWN_FILE);
		add(pairs, "SSL_CERT_FILE=" TRUST_BUNDLE_FILE);
		add(pairs, "REQUESTS_CA_BUNDLE=" TRUST_BUNDLE_FILE);
	}
}

/* Each is the address of a pair. */
static int compare_names(const void *left, const void *right)
{
	const char *a = *(const char *const *)left, *b = *(const char *const *)right;

	while (*a == *b && *a && *a != '=')
		a++, b++;
	return *a - *b;
}

/* Of two pairs with one name, the later takes the earlier's place. */
static int drop_replaced(char **pairs, size_t count)
{
	void *seen = NULL;
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		pairs[kept] = pairs[i];
		char ***first = (char ***)tsearch((void *)&pairs[kept], &seen, compare_names);

		if (!first)
			return -1;
		if (*first == &pairs[kept])
			kept++;
		else
			**first = pairs[i];
	}
	pairs[kept] = NULL;
	return 0;
}

int environment_set(const struct command *command, const struct user *user)
{
	struct reader setup = setup_reader();
	struct buf pairs = {0};

	add_defaults(&pairs, command, user);
	for (char **own = command->env; *own; own++) {
		if (**own == AGENT_FALLBACK_MARK)
			add(&pairs, *own + 1);
	}
	for (const char *pair; (pair = setup_next(&setup, "env"));)
		add(&pairs, pair);
	for (char **own = command->env; *own; own++) {
		if (**own != AGENT_FALLBACK_MARK)
			add(&pairs, *own);
	}
	add(&pairs, NULL);
	environ = (char **)(void *)buf_data(&pairs);
	errno = ENOMEM;
	return pairs.failed ? -1 : drop_replaced(environ, buf_size(&pairs) / sizeof(char *) - 1);
}
