/* The encodings of E2B's API and of the Connect protocol. */
#include "tools/serve/wire.h"

#include <endian.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#define ENVELOPE_IS_LAST 2

json_t *wire_read_body(struct reader body, bool has_envelope, struct error *err)
{
	json_error_t why;

	if (has_envelope) {
		uint8_t flags = reader_u8(&body);
		uint32_t size_bytes = __builtin_bswap32(reader_u32(&body));

		if (body.failed || flags || size_bytes != body.size_bytes) {
			error_set(err, EINVAL, "the body is not one plain Connect envelope");
			return NULL;
		}
	}
	if (!body.size_bytes)
		return json_object();
	json_t *object = json_loadb((const char *)body.data, body.size_bytes, 0, &why);

	if (json_is_object(object))
		return object;
	error_set(err, EINVAL, "the body is not a JSON object: %s",
		  object ? "it is an array" : why.text);
	json_decref(object);
	return NULL;
}

void wire_put_envelope(struct buf *out, bool is_last, json_t *message)
{
	AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);

	json_decref(message);
	if (!text) {
		out->failed = true;
		return;
	}
	uint32_t size_bytes = htobe32((uint32_t)strlen(text));

	buf_put_u8(out, is_last ? ENVELOPE_IS_LAST : 0);
	buf_put(out, &size_bytes, sizeof(size_bytes));
	buf_put(out, text, strlen(text));
}

json_t *wire_encode_bytes(const void *data, size_t size_bytes)
{
	AUTO_FREE char *text = malloc((size_bytes + 2) / 3 * 4 + 1);

	if (!text)
		return NULL;
	EVP_EncodeBlock((uint8_t *)text, data, (int)size_bytes);
	return json_string_nocheck(text);
}

int wire_decode_bytes(const char *text, struct buf *out, struct error *err)
{
	size_t length = strlen(text), padding = length - strcspn(text, "=");
	uint8_t *room = buf_reserve(out, length + 1);
	int size_bytes = room ? EVP_DecodeBlock(room, (const uint8_t *)text, (int)length) : -1;

	if (!room || size_bytes < (int)padding || padding > 2)
		return error_set(err, EINVAL, "bytes must be in Base64");
	room[(size_t)size_bytes - padding] = '\0';
	out->end += (size_t)size_bytes - padding;
	return 0;
}

char *wire_read_user(const char *authorization, struct error *err)
{
	static const char scheme[] = "Basic ";
	AUTO_BUF struct buf pair = {0};

	if (strncasecmp(authorization, scheme, strlen(scheme)) != 0 ||
	    wire_decode_bytes(authorization + strlen(scheme), &pair, err) < 0) {
		error_set(err, EKEYREJECTED, "the Authorization header names no user");
		return NULL;
	}
	const char *text = (const char *)buf_data(&pair);
	char *name = strndup(text, strcspn(text, ":"));

	if (!name)
		error_set(err, ENOMEM, "out of memory");
	return name;
}

bool wire_read_host(const char *host, uint16_t *port, char id[ID_BYTES])
{
	size_t digits = strspn(host, "0123456789");

	if (!digits || digits > 5 || host[digits] != '-')
		return false;
	const char *name = host + digits + 1;
	size_t length = strcspn(name, ".:");
	unsigned long number = strtoul(host, NULL, 10);

	if (length != ID_BYTES - 2 || !number || number > UINT16_MAX)
		return false;
	*port = (uint16_t)number;
	snprintf(id, ID_BYTES, "%.*s", (int)length, name);
	return true;
}

static void unescape(char *text)
{
	char *to = text;

	for (const char *from = text; *from; from++) {
		if (*from == '%' && strspn(from + 1, "0123456789abcdefABCDEF") >= 2) {
			*to++ = (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16);
			from += 2;
		} else {
			*to++ = *from;
		}
	}
	*to = '\0';
}

json_t *wire_read_filter(const char *text, struct error *err)
{
	AUTO_FREE char *copy = strdup(text);
	AUTO_JSON json_t *filter = json_object();

	for (char *rest = copy; rest && *rest;) {
		char *value = strsep(&rest, "&"), *key = strsep(&value, "=");

		for (int pass = 0; value && pass < 2; pass++) {
			unescape(key);
			unescape(value);
		}
		if (!value || json_object_set_new(filter, key, json_string(value)) < 0) {
			error_set(err, EINVAL, "metadata must be KEY=VALUE pairs of UTF-8");
			return NULL;
		}
	}
	return json_incref(filter);
}

bool wire_match_path(const char *pattern, const char *path, char name[NAME_BYTES])
{
	size_t before = strcspn(pattern, "*");

	if (!pattern[before])
		return !strcmp(pattern, path);
	if (strncmp(pattern, path, before) != 0)
		return false;
	size_t length = strcspn(path + before, "/");

	if (!length || length >= NAME_BYTES ||
	    strcmp(pattern + before + 1, path + before + length) != 0)
		return false;
	snprintf(name, NAME_BYTES, "%.*s", (int)length, path + before);
	return true;
}

bool wire_is_secret(const char *given, const char *secret)
{
	return given && secret && strlen(given) == strlen(secret) &&
	       !CRYPTO_memcmp(given, secret, strlen(secret));
}

bool wire_is_signed(const char *signature, const char *text)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];
	char expected[64] = "v1_";

	SHA256((const uint8_t *)text, strlen(text), digest);
	EVP_EncodeBlock((uint8_t *)expected + strlen(expected), digest, sizeof(digest));
	expected[strcspn(expected, "=")] = '\0';
	return wire_is_secret(signature, expected);
}

json_t *wire_encode_time(int64_t time_ms)
{
	/* Clients take no year past 9999, and a guest chooses its files' times. */
	int64_t bounded_ms = MIN(MAX(time_ms, 0), INT64_C(253402300799000));
	time_t seconds = bounded_ms / 1000;
	struct tm parts;
	char text[32];

	strftime(text, sizeof(text), "%FT%T", gmtime_r(&seconds, &parts));
	return json_sprintf("%s.%03dZ", text, (int)(bounded_ms % 1000));
}
