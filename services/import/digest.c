/* Digests as the OCI specification writes them: "sha256:" or "sha512:", and hexadecimal digits. */
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "services/import/import.h"

#define PREFIX_BYTES 7

struct digest {
	EVP_MD_CTX *context;
	char expected[DIGEST_TEXT_BYTES];
};

static const EVP_MD *algorithm(const char *text)
{
	if (!strncmp(text, "sha256:", PREFIX_BYTES))
		return EVP_sha256();
	return strncmp(text, "sha512:", PREFIX_BYTES) ? NULL : EVP_sha512();
}

bool digest_is_valid(const char *text)
{
	if (!text || !algorithm(text))
		return false;
	size_t digits = strspn(text + PREFIX_BYTES, "0123456789abcdef");

	return !text[PREFIX_BYTES + digits] && (int)digits == 2 * EVP_MD_size(algorithm(text));
}

struct digest *digest_begin(const char *expected)
{
	struct digest *digest = malloc(sizeof(*digest));
	EVP_MD_CTX *context = EVP_MD_CTX_new();

	if (!digest || !context || !EVP_DigestInit(context, algorithm(expected))) {
		EVP_MD_CTX_free(context);
		free(digest);
		return NULL;
	}
	digest->context = context;
	snprintf(digest->expected, sizeof(digest->expected), "%s", expected);
	return digest;
}

void digest_add(struct digest *digest, const void *data, size_t size_bytes)
{
	if (digest)
		EVP_DigestUpdate(digest->context, data, size_bytes);
}

static void spell(char *text, const char *prefix, const uint8_t *sum, size_t size_bytes)
{
	snprintf(text, PREFIX_BYTES + 1, "%.*s", PREFIX_BYTES, prefix);
	for (size_t i = 0; i < size_bytes; i++)
		snprintf(text + PREFIX_BYTES + 2 * i, 3, "%02x", sum[i]);
}

int digest_end(struct digest *digest, struct error *err)
{
	char actual[DIGEST_TEXT_BYTES];
	uint8_t sum[EVP_MAX_MD_SIZE];
	unsigned size_bytes = 0;
	int result = 0;

	if (!digest)
		return 0;
	EVP_DigestFinal(digest->context, sum, &size_bytes);
	spell(actual, digest->expected, sum, size_bytes);
	if (strcmp(actual, digest->expected) != 0)
		result = error_set(err, EBADMSG, "its digest is %s, not %s; fetch or save it again",
				   actual, digest->expected);
	EVP_MD_CTX_free(digest->context);
	free(digest);
	return result;
}

void digest_sha256(const void *data, size_t size_bytes, char text[DIGEST_TEXT_BYTES])
{
	uint8_t sum[EVP_MAX_MD_SIZE];
	unsigned sum_bytes = 0;

	EVP_Digest(data, size_bytes, sum, &sum_bytes, EVP_sha256(), NULL);
	spell(text, "sha256:", sum, sum_bytes);
}
