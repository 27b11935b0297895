/* Writes the link's first frame, which tells the guest's init all that it is to set up. */
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "common/signal_name.h"
#include "sandbox/keeper/keeper.h"

#define SEED_BYTES 32

static void describe_image(struct buf *out, const char *key)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&keeper.label); record_next(&all, &entry);) {
		if (!strcmp(entry.key, key))
			put_pair(out, key, entry.value);
	}
}

static void describe_stop_signal(struct buf *out)
{
	int signal = signal_of_name(record_text(&keeper.label, "stop_signal"));
	char number[16];

	snprintf(number, sizeof(number), "%d", signal);
	put_pair(out, "stop-signal", signal > 0 ? number : NULL);
}

static int describe_identity(struct buf *out, struct error *err)
{
	char seed_text[2 * SEED_BYTES + 1] = "", time[24];
	uint8_t seed[SEED_BYTES];

	if (getrandom(seed, sizeof(seed), 0) != sizeof(seed))
		return error_sys(err, "cannot seed the guest's random numbers");
	for (size_t i = 0; i < 2 * sizeof(seed); i++)
		seed_text[i] = "0123456789abcdef"[seed[i / 2] >> (i % 2 * 4) & 0xf];
	snprintf(time, sizeof(time), "%" PRIu64, clock_ns(CLOCK_REALTIME));
	put_pair(out, "hostname", keeper.store.name);
	put_pair(out, "seed", seed_text);
	put_pair(out, "time", time);
	return 0;
}

/* The agent takes the last value of a variable, and the first user and directory. */
int guest_setup_put(struct buf *out, struct error *err)
{
	const struct spec *spec = &keeper.spec;
	size_t begun = frame_begin(out, LINK_SETUP);

	if (describe_identity(out, err) < 0)
		return -1;
	network_describe(out);
	shares_describe(out);
	project_describe(out);
	storage_describe(out);
	describe_image(out, "env");
	put_pairs(out, "env", spec->added_env);
	if (egress_describe(out, err) < 0)
		return -1;
	put_pairs(out, "env", spec->env);
	put_pair(out, "user", spec->user);
	put_pair(out, "workdir", spec->workdir);
	put_pairs(out, "host-port", spec->host_ports);
	describe_image(out, "user");
	describe_image(out, "workdir");
	describe_stop_signal(out);
	put_pair(out, "guest-pause", spec->guest_pause ? "true" : NULL);
	put_pair(out, "restored", keeper.is_warm ? "template" : NULL);
	if (keeper_is_restore()) {
		put_pair(out, "restored", keeper.start == START_CLONE ? "clone" : "resumed");
		put_pair(out, "link-bytes", record_text(&keeper.manifest, "link_bytes"));
	}
	frame_end(out, begun);
	return out->failed ? error_set(err, ENOMEM, "out of memory") : 0;
}
