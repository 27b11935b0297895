/* Takes what the agent tells on the link, and counts the sessions that it has told of. */
#include <stdio.h>

#include "common/text.h"
#include "sandbox/keeper/keeper.h"

#define RELEASED_GRACE_MS 2000
#define COMMAND_BYTES 256
/* A guest can tell of any number of sessions. */
#define MAX_COMMANDS_BYTES (16 * KIB)

static struct {
	uint32_t main_session, last_session;
	uint32_t last_inherited; /* a clone's sessions up to this one are its parent's */
	bool main_ended;
	struct record commands; /* those that run, by session, oldest first */
} told;

static void on_ready(struct reader *payload)
{
	uint64_t now = now_ns(), init_age = reader_u64(payload), mount_age = reader_u64(payload);

	if (!state_is_starting(keeper.state))
		return;
	if (keeper.start == START_CLONE) {
		keeper.inherited = keeper.sessions;
		told.last_inherited = told.last_session;
	}
	record_add_number(&keeper.facts, "time.init", now - MIN(init_age, now));
	record_add_number(&keeper.facts, "time.root_mounted", now - MIN(mount_age, now));
	record_add_number(&keeper.facts, "time.agent_ready", now);
	resume_commit();
	machine_raise(EVENT_READY);
}

static void end_main(uint64_t status)
{
	AUTO_RECORD struct record ended = {0};

	told.main_ended = true;
	record_add_number(&ended, "main_status", status & 0xff);
	record_add_all(&keeper.facts, "", record_reader(&ended));
	events_send(KEEPER_MILESTONE + TINYVM_MAIN_ENDED, &ended);
}

static void note_command(uint16_t type, uint32_t session, struct reader arguments)
{
	char key[16], text[COMMAND_BYTES] = "";
	size_t length = MIN(arguments.size_bytes, sizeof(text));

	snprintf(key, sizeof(key), "%u", session);
	record_remove(&told.commands, key);
	if (type == LINK_SESSION_ENDED || buf_size(&told.commands.entries) > MAX_COMMANDS_BYTES)
		return;
	for (size_t i = 0; i + 1 < length; i++)
		text[i] = (char)(arguments.data[i] ? arguments.data[i] : ' ');
	text_make_printable(text, length ? length - 1 : 0);
	record_add(&told.commands, RECORD_TEXT, key, text);
}

void guest_describe(struct record *facts)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&told.commands); record_next(&all, &entry);)
		record_add(facts, RECORD_ITEM, "commands", entry.value);
}

static void on_session_frame(uint16_t type, struct reader payload)
{
	events_log(type, payload);
	idle_interrupt();
	uint32_t session = reader_u32(&payload), status_or_flags = reader_u32(&payload);

	if (type == LINK_SESSION_STARTED || type == LINK_SESSION_ENDED)
		note_command(type, session, payload);
	if (type == LINK_SESSION_STARTED) {
		keeper.sessions++;
		told.last_session = session;
		/* A clone's own main command takes the place of its parent's. */
		if (status_or_flags & AGENT_MAIN && told.main_session <= told.last_inherited)
			told.main_session = session;
	}
	if (type != LINK_SESSION_ENDED)
		return;
	if (session && session == told.main_session && !told.main_ended)
		end_main(status_or_flags);
	keeper.sessions -= keeper.sessions > 0;
	keeper.inherited -= keeper.inherited && session <= told.last_inherited;
	/* In order, so that the last client gets all of its output. */
	if (keeper.sessions <= keeper.inherited && keeper.lifetime == UNTIL_LAST_SESSION_ENDS)
		machine_stop(EVENT_ABANDON, RELEASED_GRACE_MS);
}

void guest_save(struct record *manifest)
{
	record_add_number(manifest, "link_bytes", link_taken_bytes());
	record_add_number(manifest, "sessions", keeper.sessions);
	record_add_number(manifest, "last_session", told.last_session);
	record_add_number(manifest, "main_session", told.main_session);
	record_add_all(manifest, "command.", record_reader(&told.commands));
	if (told.main_ended)
		record_add_number(manifest, "main_status",
				  record_number(&keeper.facts, "main_status"));
}

void guest_restore(const struct record *manifest)
{
	keeper.sessions = record_number(manifest, "sessions");
	told.last_session = (uint32_t)record_number(manifest, "last_session");
	told.main_session = (uint32_t)record_number(manifest, "main_session");
	record_add_group(&told.commands, manifest, "command.");
	if (keeper.start != START_CLONE)
		keeper.agent_connects += keeper.sessions;
	if (keeper.start != START_CLONE && record_get(manifest, "main_status", 0))
		end_main(record_number(manifest, "main_status"));
}

/* Whatever it was in the guest, to the caller it is an image or a setting that will not do. */
static void on_failure(struct reader *payload)
{
	struct error cause;

	agent_take_error(payload, EINVAL, &cause);
	cause.code = EINVAL;
	machine_halt("failed", &cause);
}

static void on_down(void)
{
	keeper.guest_is_down = true;
	machine_halt("stopped", NULL);
}

void guest_take_report(struct frame *frame)
{
	if (frame->type == LINK_READY)
		on_ready(&frame->payload);
	else if (frame->type >= LINK_SESSION_STARTED && frame->type <= LINK_SESSION_ENDED)
		on_session_frame(frame->type, frame->payload);
	else if (frame->type == LINK_SESSION_RESIZED)
		events_log(frame->type, frame->payload);
	else if (frame->type == LINK_LISTENING)
		project_announce_port((uint16_t)reader_u32(&frame->payload));
	else if (frame->type == LINK_IDLE)
		idle_confirmed(reader_u32(&frame->payload));
	else if (frame->type == LINK_ASK_TIME)
		link_send_time(reader_u64(&frame->payload));
	else if (frame->type == LINK_DOWN)
		on_down();
	else if (frame->type == AGENT_ERROR)
		on_failure(&frame->payload);
}
