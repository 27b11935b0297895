/* Base64 between buffers, on top of OpenSSL. */
#include "services/broker/base64.h"

#include <openssl/evp.h>
#include <string.h>

void base64_encode(struct buf *out, const struct buf *bytes)
{
	uint8_t *room = buf_reserve(out, ALIGN_UP(buf_size(bytes), 3) / 3 * 4 + 1);

	out->failed |= bytes->failed;
	if (room)
		out->end += (size_t)EVP_EncodeBlock(room, buf_data(bytes), (int)buf_size(bytes));
}

bool base64_decode(struct buf *out, const char *text)
{
	size_t length = strlen(text);
	size_t padding = length - strcspn(text, "=");
	uint8_t *room = buf_reserve(out, length + 1);
	int size_bytes = room ? EVP_DecodeBlock(room, (const uint8_t *)text, (int)length) : -1;

	/* OpenSSL counts the padding as bytes of zero. */
	if (size_bytes <= 0 || padding > 2)
		return false;
	out->end += (size_t)size_bytes - padding;
	return true;
}
