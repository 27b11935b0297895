/* Pauses, resumes, hibernates, stops, kills and releases a sandbox. */
#include <stdio.h>
#include <string.h>

#include "sandbox/client/handle.h"
#include "sandbox/state/announce.h"
#include "sandbox/state/saved_machine.h"

int tinyvm_pause(tinyvm *vm, struct error *err)
{
	return request_order(vm, "PAUSE\n", err);
}

int tinyvm_resume(tinyvm *vm, struct error *err)
{
	AUTO_CONFIG tinyvm_config changes = {0};

	if (request_order(vm, "RESUME\n", err) == 0)
		return 0;
	if (err->code != ESRCH || !store_has(&vm->store, STORE_MANIFEST) ||
	    config_put(&changes, SETTING(detach), "true", err) < 0)
		return -1;
	if (launch_again(vm, &changes, 0, err) == 0)
		return 0;
	/* Someone else was quicker. */
	return err->code == EBUSY ? request_order(vm, "RESUME\n", err) : -1;
}

/* Someone else may have started the sandbox since the run that the handle last heard of. */
static int catch_up(tinyvm *vm, struct error *err)
{
	unsigned run;

	return tinyvm_wait(vm, TINYVM_ENDED, 0, err) > 0 ? run_join(vm, &run, err) : 0;
}

int tinyvm_hibernate(tinyvm *vm, struct error *err)
{
	if (catch_up(vm, err) < 0)
		return -1;
	if (request_save(vm, "HIBERNATE\n", err) < 0)
		return err->code == ESRCH && store_has(&vm->store, STORE_MANIFEST) ? 0 : -1;
	return tinyvm_wait(vm, TINYVM_GONE, -1, err) < 0 ? -1 : 0;
}

/* Sends an order that may end the VM. Returns 1 once it has ended, 0 if it runs on. */
static int order_end(tinyvm *vm, const char *line, struct error *err)
{
	char answer[LINE_MAX_BYTES];
	int ended = tinyvm_wait(vm, TINYVM_ENDED, 0, err);

	if (ended)
		return ended > 0 || err->code == ENOENT ? 1 : -1;
	AUTO_CLOSE int fd = request(vm, line, answer, err);

	if (fd < 0 && err->code != ESRCH && err->code != ENOENT)
		return -1;
	if (fd >= 0 && strcmp(answer, "OK stopping") != 0)
		return 0;
	return tinyvm_wait(vm, TINYVM_ENDED, -1, err);
}

/* The same for an orderly end. What an earlier end has lost is not this order's to report. */
static int order_clean_end(tinyvm *vm, const char *line, struct error *err)
{
	bool was_running = tinyvm_wait(vm, TINYVM_ENDED, 0, err) == 0;
	int ended = order_end(vm, line, err);

	return was_running && ended > 0 && run_check_synced(vm, err) < 0 ? -1 : ended;
}

int tinyvm_stop(tinyvm *vm, unsigned grace_ms, struct error *err)
{
	char line[32];

	snprintf(line, sizeof(line), "STOP %u\n", grace_ms);
	return catch_up(vm, err) < 0 || order_clean_end(vm, line, err) < 0 ? -1 : 0;
}

static int discard_hibernation(tinyvm *vm, struct error *err)
{
	AUTO_RECORD struct record outcome = {0};
	struct claim claim;

	if (store_claim_as(&vm->store, HELD_BRIEFLY, &claim, err) < 0)
		return -1;
	/* It may have been resumed and stopped meanwhile. */
	if (!store_has(&vm->store, STORE_MANIFEST)) {
		store_release(&claim);
		return 0;
	}
	record_add(&outcome, RECORD_TEXT, "reason", "killed");
	record_add(&outcome, RECORD_TEXT, "message", "the sandbox was killed");
	record_add_number(&outcome, "ended", clock_ns(CLOCK_REALTIME) / NS_PER_S);
	int result = saved_discard(claim.dir_fd, err) < 0
			     ? -1
			     : store_write_record(claim.dir_fd, STORE_OUTCOME, &outcome, err);

	if (result == 0)
		announce_state(&vm->store, "stopped");
	store_release(&claim);
	return result;
}

int tinyvm_kill(tinyvm *vm, struct error *err)
{
	if (catch_up(vm, err) < 0 || order_end(vm, "KILL\n", err) < 0)
		return -1;
	return store_has(&vm->store, STORE_MANIFEST) ? discard_hibernation(vm, err) : 0;
}

int tinyvm_release(tinyvm *vm, struct error *err)
{
	char line[32];

	pthread_mutex_lock(&vm->lock);
	snprintf(line, sizeof(line), "RELEASE %zu\n", vm->agent_connects - vm->commands_running);
	pthread_mutex_unlock(&vm->lock);
	return order_clean_end(vm, line, err);
}
