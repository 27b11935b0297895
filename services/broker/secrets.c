/* Holds the secrets, and puts them in place of their placeholders. */
#include "services/broker/secrets.h"

#include <ctype.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>

#include "services/broker/values.h"

#define PREFIX "tinyvm-placeholder-"
#define PLACEHOLDER_LENGTH (SECRET_PLACEHOLDER_BYTES - 1)
/* Where a fine-grained GitHub token has its second underscore. */
#define FINE_GRAINED_JOINT 33

/* GitHub's clients tell the kinds of token apart by their start and their length. */
static void make_lookalike(struct secret *secret)
{
	static const char *const starts[] = {"github_pat_", "ghp_", "gho_", "ghu_", "ghs_"};
	const char *digits = secret->placeholder + strlen(PREFIX);
	size_t length = strlen(secret->value);

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		size_t kept = strlen(starts[i]);

		if (strncmp(secret->value, starts[i], kept) != 0 ||
		    length < kept + strlen(digits) || length >= sizeof(secret->lookalike))
			continue;
		memcpy(secret->lookalike, starts[i], kept);
		for (size_t at = kept; at < length; at++)
			secret->lookalike[at] = digits[(at - kept) % strlen(digits)];
		if (!i)
			secret->lookalike[FINE_GRAINED_JOINT] = '_';
	}
}

/* It depends on the sandbox and the name alone, so it outlasts a restart and a new value. */
static int make_placeholder(struct secret *secret, const uint8_t *seed, struct error *err)
{
	const char *name = secret->binding.variable;
	uint8_t digest[EVP_MAX_MD_SIZE];
	size_t length = sizeof(PREFIX) - 1;

	if (!HMAC(EVP_sha256(), seed, STATE_SEED_BYTES, (const uint8_t *)name, strlen(name), digest,
		  NULL))
		return error_set(err, EIO, "cannot make a placeholder for the secret %s", name);
	memcpy(secret->placeholder, PREFIX, length);
	for (size_t i = 0; length < PLACEHOLDER_LENGTH; i++, length += 2)
		snprintf(secret->placeholder + length, 3, "%02x", digest[i]);
	make_lookalike(secret);
	return 0;
}

static int check_value(const char *name, const char *value, struct error *err)
{
	if (!value)
		return error_set(err, ENOENT, "the secret %s has no value: set that variable",
				 name);
	if (strlen(value) > SECRET_MAX_BYTES)
		return error_set(err, E2BIG, "the secret %s is longer than 8 KiB", name);
	for (; *value; value++) {
		if (iscntrl((unsigned char)*value))
			return error_set(
				err, EINVAL,
				"the secret %s has a line end or control character, which a header cannot carry",
				name);
	}
	return 0;
}

int secrets_add(struct secrets *secrets, const char *binding_text, const struct buf *values,
		const uint8_t seed[STATE_SEED_BYTES], struct error *err)
{
	if (secrets->count == SECRETS_MAX)
		return error_set(err, ENOSPC, "a sandbox can have %d secrets", SECRETS_MAX);
	struct secret *secret = &secrets->list[secrets->count];

	if (rule_parse_binding(&secret->binding, binding_text, err) < 0)
		return -1;
	secret->value = values_find(values, secret->binding.variable);
	if (check_value(secret->binding.variable, secret->value, err) < 0 ||
	    make_placeholder(secret, seed, err) < 0)
		return -1;
	secrets->count++;
	return 0;
}

enum name_match secrets_match_name(const struct secrets *secrets, const char *name)
{
	enum name_match match = MATCH_NONE;

	for (size_t i = 0; i < secrets->count; i++) {
		const struct rule_binding *binding = &secrets->list[i].binding;

		for (size_t j = 0; j < binding->host_count && match != MATCH_EXACT; j++) {
			if (rule_matches_name(&binding->hosts[j], name))
				match = binding->hosts[j].wildcard ? MATCH_WILDCARD : MATCH_EXACT;
		}
	}
	return match;
}

secret_set secrets_bound_to(const struct secrets *secrets, const struct destination *destination)
{
	secret_set bound = 0;

	for (size_t i = 0; destination->named && i < secrets->count; i++) {
		if (rule_binding_matches(&secrets->list[i].binding, destination->host,
					 destination->port))
			bound |= 1U << i;
	}
	return bound;
}

/* Its length, if the text starts with it; or 0. */
static size_t match(const char *placeholder, const char *text, size_t size_bytes)
{
	size_t length = *placeholder == *text ? strlen(placeholder) : 0;

	return length <= size_bytes && !memcmp(text, placeholder, length) ? length : 0;
}

/* A guest that was saved before it got the lookalike still has the other. */
static int find_placeholder(const struct secrets *secrets, secret_set bound, const char *text,
			    size_t size_bytes, size_t *length)
{
	for (size_t i = 0; i < secrets->count; i++) {
		const struct secret *secret = &secrets->list[i];

		if (bound & 1U << i &&
		    (*length = match(secret->placeholder, text, size_bytes)
				       ?: match(secret->lookalike, text, size_bytes)))
			return (int)i;
	}
	return -1;
}

secret_set secrets_swap(const struct secrets *secrets, secret_set bound, const void *text,
			size_t size_bytes, struct buf *out, size_t max_bytes)
{
	const char *bytes = text;
	secret_set met = 0;

	for (size_t at = 0; at < size_bytes && buf_size(out) <= max_bytes;) {
		size_t length = 0;
		int index = find_placeholder(secrets, bound, bytes + at, size_bytes - at, &length);

		if (index < 0) {
			buf_put(out, bytes + at++, 1);
			continue;
		}
		buf_put(out, secrets->list[index].value, strlen(secrets->list[index].value));
		met |= 1U << index;
		at += length;
	}
	return met;
}
