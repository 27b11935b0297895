/* Fetches a login from the "credsStore" of Docker's settings, which skopeo does not ask. */
#include <fcntl.h>
#include <jansson.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "services/import/import.h"

/* Docker keeps the login of its default registry under a URL that ends so. */
#define DEFAULT_KEY_END "/v1/"

/* The key among "auths" that is for the reference's registry, or NULL. */
static const char *find_key(json_t *auths, const char *reference)
{
	char registry[PATH_MAX], end[PATH_MAX + 8];

	snprintf(registry, sizeof(registry), "%.*s", (int)strcspn(reference, "/"), reference);
	/* As Docker has it, a first part is a registry if it looks like a host. */
	bool is_named = strchr(reference, '/') &&
			(strpbrk(registry, ".:") || !strcmp(registry, "localhost"));

	snprintf(end, sizeof(end), "%s%s" DEFAULT_KEY_END, is_named ? "." : "",
		 is_named ? registry : "");
	for (void *each = json_object_iter(auths); each;
	     each = json_object_iter_next(auths, each)) {
		const char *key = json_object_iter_key(each), *found = strstr(key, end);

		if ((is_named && !strcmp(key, registry)) || (found && !strcmp(found, end)))
			return key;
	}
	return NULL;
}

static json_t *read_settings(void)
{
	const char *folder = getenv("DOCKER_CONFIG"), *home = getenv("HOME");
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s/config.json",
		 folder ? folder
		 : home ? home
			: "",
		 folder ? "" : "/.docker");
	return json_load_file(path, 0, NULL);
}

/* From a helper's answer to an entry of containers-auth.json(5). */
static json_t *to_entry(const json_t *answer)
{
	const char *user = json_string_value(json_object_get(answer, "Username"));
	const char *secret = json_string_value(json_object_get(answer, "Secret"));
	bool is_token = user && !strcmp(user, "<token>");
	AUTO_BUF struct buf pair = {0};

	if (!user || !secret)
		return NULL;
	buf_printf(&pair, "%s:%s", user, is_token ? "" : secret);
	AUTO_FREE unsigned char *encoded = pair.failed ? NULL : malloc(2 * buf_size(&pair) + 4);

	if (!encoded)
		return NULL;
	EVP_EncodeBlock(encoded, buf_data(&pair), (int)buf_size(&pair));
	return json_pack("{ss ss*}", "auth", encoded, "identitytoken", is_token ? secret : NULL);
}

int credentials_offer(const char *reference, credentials_run_fn *run, int *fd, struct error *err)
{
	json_auto_t *settings = getenv("REGISTRY_AUTH_FILE") ? NULL : read_settings();
	const char *store = json_string_value(json_object_get(settings, "credsStore"));
	AUTO_BUF struct buf output = {0};
	/* `docker login` leaves an empty entry for each login that it has put in the store. */
	json_t *auths = json_object_get(settings, "auths");
	const char *key = find_key(auths, reference);
	char path[32];

	if (!store || !*store || !key || json_object_get(json_object_get(auths, key), "auth") ||
	    json_object_get(json_object_get(settings, "credHelpers"), key))
		return 0;
	if (run((const char *[]){"sh", "-c", "printf %s \"$1\" | \"docker-credential-$0\" get",
				 store, key, NULL},
		"that has docker-credential helpers", &output, err) < 0)
		return error_set(
			err, EACCES,
			"docker-credential-%.80s gave no login for %.200s; run `docker login` again, or `docker logout`",
			store, key);
	json_auto_t *answer =
		json_loadb((const char *)buf_data(&output), buf_size(&output), 0, NULL);
	json_auto_t *file = json_pack("{s{so}}", "auths", key, to_entry(answer));

	/* In memory only. skopeo inherits it. */
	*fd = memfd_create("auth.json", 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", *fd);
	if (!file || json_dumpfd(file, *fd, 0) < 0 || setenv("REGISTRY_AUTH_FILE", path, 1) < 0)
		return error_set(err, EPROTO, "cannot use the answer of docker-credential-%.80s",
				 store);
	return 0;
}
