/* Which of a saved machine's settings a clone inherits, and which cannot change. */
#include <string.h>

#include "sandbox/state/saved_machine.h"

#define TAP_PREFIX "tap:"

static bool same_value(const char *key, const tinyvm_config *a, const tinyvm_config *b)
{
	if (!strcmp(key, "cpus") || !strcmp(key, "mem") || !strcmp(key, "guest-pause"))
		return tinyvm_config_number(a, key) == tinyvm_config_number(b, key);
	for (size_t i = 0;; i++) {
		const char *ours = i ? tinyvm_config_get(a, key, i) : config_text(a, key);
		const char *theirs = i ? tinyvm_config_get(b, key, i) : config_text(b, key);

		if (!ours || !theirs)
			return !ours && !theirs;
		/* The guest cannot tell one TAP device from another. */
		if (strncmp(ours, theirs,
			    !strcmp(key, "net") && !strncmp(ours, TAP_PREFIX, strlen(TAP_PREFIX))
				    ? strlen(TAP_PREFIX)
				    : SIZE_MAX / 2) != 0)
			return false;
	}
}

static bool same_place(const char *share, const char *other)
{
	if (!share || !other)
		return false;
	struct share a = share_split(share), b = share_split(other);

	return a.guest && b.guest && a.guest_length == b.guest_length &&
	       !memcmp(a.guest, b.guest, a.guest_length);
}

/* The share that the guest has in the same place, or NULL. */
static const char *find_share(const tinyvm_config *config, const char *like)
{
	const char *share;

	for (size_t i = 0;
	     (share = tinyvm_config_get(config, "share", i)) && !same_place(share, like); i++)
		;
	return share;
}

int saved_settings_check(const tinyvm_config *saved, const tinyvm_config *wanted, struct error *err)
{
	static const char *const fixed[] = {"cpus", "mem",	   "kernel",   "cmdline",
					    "disk", "net",	   "ip",       "gateway",
					    "dns",  "guest-pause", "disk-size"};

	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++) {
		const char *was = config_text(saved, fixed[i]);

		if (!same_value(fixed[i], saved, wanted))
			return error_set(err, EINVAL,
					 "a saved machine cannot change its --%s, which is %.200s",
					 fixed[i], was ? was : "not set");
	}
	for (size_t i = 0;
	     tinyvm_config_get(saved, "share", i) || tinyvm_config_get(wanted, "share", i); i++) {
		if (!same_place(tinyvm_config_get(saved, "share", i),
				tinyvm_config_get(wanted, "share", i)))
			return error_set(err, EINVAL,
					 "a saved machine cannot gain or lose a --share");
	}
	return 0;
}

static int add_shares(tinyvm_config *clone, const tinyvm_config *saved, const tinyvm_config *given,
		      struct error *err)
{
	const char *text;

	for (size_t i = 0; (text = tinyvm_config_get(given, "share", i)); i++) {
		if (!find_share(saved, text))
			return error_set(
				err, EINVAL,
				"it has no share where --share %.200s would be, and cannot gain one",
				text);
	}
	record_remove(&clone->values, "share");
	for (size_t i = 0; (text = tinyvm_config_get(saved, "share", i)); i++) {
		struct share share = share_split(text);
		const char *again = find_share(given, text);
		AUTO_BUF struct buf read_only = {0};

		buf_printf(&read_only, "%.*s:ro", (int)(share.host_length + 1 + share.guest_length),
			   text);
		if (read_only.failed)
			return error_set(err, ENOMEM, "out of memory");
		record_add(&clone->values, RECORD_ITEM, "share",
			   again ? again : (char *)buf_data(&read_only));
	}
	return 0;
}

static bool has_item(const tinyvm_config *config, const struct record_entry *entry)
{
	const char *item;

	for (size_t i = 0; (item = tinyvm_config_get(config, entry->key, i)); i++) {
		if (!strcmp(item, entry->value))
			return true;
	}
	return false;
}

int saved_settings_clone(tinyvm_config *settings, const tinyvm_config *given, struct error *err)
{
	static const char *const not_inherited[] = {"name", "publish", "host-port"};
	tinyvm_config clone = {0};
	struct record_entry entry;

	if (config_text(given, "image"))
		return error_set(err, EINVAL, "it has its own disk; leave out the image '%.200s'",
				 config_text(given, "image"));
	config_merge(&clone, settings, 0);
	for (size_t i = 0; i < ARRAY_SIZE(not_inherited); i++)
		record_remove(&clone.values, not_inherited[i]);
	for (struct reader all = record_reader(&given->values); record_next(&all, &entry);) {
		/* Of two values of a variable, the later counts. */
		if (entry.kind == RECORD_ITEM && strcmp(entry.key, "env") != 0 &&
		    has_item(&clone, &entry))
			continue;
		if (entry.kind != RECORD_ITEM)
			record_remove(&clone.values, entry.key);
		record_add(&clone.values, entry.kind, entry.key, entry.value);
	}
	int result = add_shares(&clone, settings, given, err) < 0
			     ? -1
			     : saved_settings_check(settings, &clone, err);

	record_clear(&settings->values);
	*settings = clone;
	return result;
}
