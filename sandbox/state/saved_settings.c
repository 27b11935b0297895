/* Which of a saved machine's settings a clone inherits, and which cannot change. */
#include <string.h>

#include "sandbox/settings/rules.h"
#include "sandbox/state/saved_machine.h"

static bool same_place(const char *share, const char *other)
{
	struct share a = share_split(share), b = share_split(other);

	return a.guest && b.guest && a.guest_length == b.guest_length &&
	       !memcmp(a.guest, b.guest, a.guest_length);
}

/* The share that the guest has in the same place, or NULL. */
static const char *find_share(struct texts shares, const char *like)
{
	for (size_t i = 0; i < shares.count; i++) {
		if (same_place(shares.items[i], like))
			return shares.items[i];
	}
	return NULL;
}

static bool same_places(struct texts a, struct texts b)
{
	size_t same = 0;

	while (same < MIN(a.count, b.count) && same_place(a.items[same], b.items[same]))
		same++;
	return same == MAX(a.count, b.count);
}

int saved_settings_check(const tinyvm_config *saved, const tinyvm_config *wanted, struct error *err)
{
	const struct option_entry *const fixed[] = {
		SETTING(cpus),	      SETTING(memory_bytes), SETTING(kernel),
		SETTING(cmdline),     SETTING(disks),	     SETTING(net),
		SETTING(ip),	      SETTING(gateway),	     SETTING(dns),
		SETTING(guest_pause), SETTING(disk_bytes),   SETTING(replace_cmdline),
		SETTING(initrd),      SETTING(modules),	     SETTING(true_owners)};
	AUTO_SPEC struct spec before = {0}, after = {0};

	if (spec_parse(&before, saved, err) < 0 || spec_parse(&after, wanted, err) < 0)
		return -1;
	/* The guest cannot tell one TAP device from another. */
	bool stays_on_tap = before.net_mode == NET_TAP && after.net_mode == NET_TAP;

	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++) {
		const char *was = config_text(saved, fixed[i]);

		if (!config_same(saved, wanted, fixed[i]) &&
		    !(fixed[i] == SETTING(net) && stays_on_tap))
			return error_set(err, EINVAL,
					 "a saved machine cannot change its --%s, which is %.200s",
					 fixed[i]->option.name, was ? was : "not set");
	}
	if (!same_places(before.shares, after.shares))
		return error_set(err, EINVAL, "a saved machine cannot gain or lose a --share");
	return 0;
}

/* A share that is not given again becomes read-only. */
static int add_shares(tinyvm_config *clone, struct texts saved, struct texts given,
		      struct error *err)
{
	for (size_t i = 0; i < given.count; i++) {
		if (!find_share(saved, given.items[i]))
			return error_set(
				err, EINVAL,
				"it has no share where --share %.200s would be, and cannot gain one",
				given.items[i]);
	}
	config_remove(clone, SETTING(shares));
	for (size_t i = 0; i < saved.count; i++) {
		const char *text = saved.items[i], *again = find_share(given, text);
		AUTO_BUF struct buf read_only = {0};

		buf_printf(&read_only, "%.*s:ro", (int)disk_split(text).path_length, text);
		if (read_only.failed)
			return error_set(err, ENOMEM, "out of memory");
		config_append(clone, SETTING(shares), again ? again : (char *)buf_data(&read_only));
	}
	return 0;
}

static void add_given(tinyvm_config *clone, const tinyvm_config *given)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&given->values); record_next(&all, &entry);) {
		const struct option_entry *setting = option_find(entry.key);

		if (setting == SETTING(allow))
			rules_drop(clone, SETTING(removed_allow), entry.value);
		if (entry.kind != RECORD_ITEM)
			config_remove(clone, setting);
		/* Of two values of a variable, the later counts. */
		if (setting == SETTING(env) || !config_has_item(clone, setting, entry.value))
			config_append(clone, setting, entry.value);
	}
}

int saved_settings_clone(tinyvm_config *settings, const tinyvm_config *given, struct error *err)
{
	AUTO_SPEC struct spec parent = {0}, own = {0};
	AUTO_CONFIG tinyvm_config clone = {0};

	if (spec_parse(&parent, settings, err) < 0 || spec_parse(&own, given, err) < 0)
		return -1;
	if (own.image)
		return error_set(err, EINVAL, "it has its own disk; leave out the image '%.200s'",
				 own.image);
	config_copy(&clone, settings, 0);
	config_remove(&clone, SETTING(name));
	config_remove(&clone, SETTING(publish));
	config_remove(&clone, SETTING(host_ports));
	add_given(&clone, given);
	if (add_shares(&clone, parent.shares, own.shares, err) < 0 ||
	    saved_settings_check(settings, &clone, err) < 0)
		return -1;
	config_clear(settings);
	config_copy(settings, &clone, 0);
	return 0;
}
