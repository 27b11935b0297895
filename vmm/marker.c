/* Notices when the guest says that it has booted: by a byte at an address, or a text on its
 * console. */
#include <string.h>

#include "vmm/vm.h"

/* The value that Firecracker's boot timer waits for. */
#define MARKER_BYTE 123
#define MARKER_TEXT "tinyvm-boot-marker"

static void mark(struct marker *marker)
{
	if (marker->reached)
		marker->reached();
	marker->reached = NULL;
}

void marker_init(struct marker *marker, const char *text, void (*reached)(void))
{
	*marker = (struct marker){reached, *text ? text : MARKER_TEXT, .takes_byte = !*text};
	marker->length = strlen(marker->text);
}

void marker_take_write(struct marker *marker, uint8_t byte)
{
	if (marker->takes_byte && byte == MARKER_BYTE)
		mark(marker);
}

void marker_take_output(struct marker *marker, uint8_t byte)
{
	if (!marker->reached)
		return;
	memmove(marker->recent, marker->recent + 1, marker->length - 1);
	marker->recent[marker->length - 1] = byte;
	if (!memcmp(marker->recent, marker->text, marker->length))
		mark(marker);
}
