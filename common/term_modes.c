/* Reads DEC private mode sequences, ESC [ ? N h and ESC [ ? N l, out of a stream. */
#include "common/term_modes.h"

#include <string.h>

#define INTRODUCER "\033[?"
#define INTRODUCER_BYTES 3

static const struct {
	uint32_t number;
	bool starts_on;
} known[] = {
	{1049, false}, {1047, false}, {47, false},		    /* alternate screen */
	{1, false},						    /* application cursor keys */
	{7, true},						    /* line wrap */
	{25, true},						    /* visible cursor */
	{1000, false}, {1002, false}, {1003, false}, {1006, false}, /* mouse reports */
	{1004, false},						    /* focus reports */
	{2004, false},						    /* bracketed paste */
	{2026, false},						    /* held-back drawing */
	{2031, false},						    /* colour scheme reports */
};

static void end_parameter(struct term_modes *modes, uint8_t byte)
{
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		uint32_t bit = 1U << i;

		if (known[i].number == modes->number)
			modes->named |= bit;
		if (!(modes->named & bit) || (byte != 'h' && byte != 'l'))
			continue;
		modes->changed &= ~bit;
		modes->changed |= (byte == 'h') != known[i].starts_on ? bit : 0;
	}
	modes->number = 0;
	if (byte != ';')
		modes->named = modes->matched = 0;
}

void term_modes_scan(struct term_modes *modes, const uint8_t *output, size_t size_bytes)
{
	for (size_t i = 0; i < size_bytes; i++) {
		uint8_t byte = output[i];

		if (modes->matched < INTRODUCER_BYTES)
			modes->matched =
				(char)byte == INTRODUCER[modes->matched] ? modes->matched + 1 : 0;
		else if (byte >= '0' && byte <= '9')
			modes->number = MIN(modes->number * 10 + (byte - '0'), UINT16_MAX);
		else
			end_parameter(modes, byte);
		if (byte == INTRODUCER[0])
			modes->matched = 1;
	}
}

static void put_changed(const struct term_modes *modes, struct buf *out, bool undo)
{
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		if (modes->changed & 1U << i)
			buf_printf(out, INTRODUCER "%u%c", known[i].number,
				   known[i].starts_on == undo ? 'h' : 'l');
	}
}

void term_modes_replay(const struct term_modes *modes, struct buf *out)
{
	put_changed(modes, out, false);
}

void term_modes_undo(const struct term_modes *modes, struct buf *out)
{
	put_changed(modes, out, true);
}
