/*
 * embed_tenants HOME SECRET HOME SECRET [KEY VALUE]...: two threads, each with a context of its
 * own, start a detached sandbox of the same name at once.
 */
#include <pthread.h>

#include "embed.h"

#define TENANTS 2

static const char *const *settings;
static pthread_barrier_t all_configured;

struct tenant {
	const char *home, *secret;
	pthread_t thread;
};

static const char *find_secret(void *tenant, const char *name)
{
	return strcmp(name, "KEY") ? NULL : ((struct tenant *)tenant)->secret;
}

/* The service's own settings may reach the host, and those that a tenant writes may not. */
static tinyvm_config *configure_tenant(tinyvm_context *context)
{
	tinyvm_config *trusted = configure(settings);

	tinyvm_context_refuse_host(context);
	tinyvm_config *config = tinyvm_config_new_in(context, &err);

	MUST(config && tinyvm_config_set(config, "name", "same", &err) == 0);
	MUST_FAIL(tinyvm_config_set(config, "share", "/etc:/etc", &err) < 0, EPERM);
	MUST(tinyvm_config_merge(config, trusted, &err) == 0);
	tinyvm_config_free(trusted);
	return config;
}

static void *serve_tenant(void *data)
{
	struct tenant *tenant = data;
	tinyvm_context *context = tinyvm_context_new(tenant->home, &err);

	MUST(context);
	tinyvm_context_set_secrets(context, find_secret, tenant);
	tinyvm_config *config = configure_tenant(context);

	pthread_barrier_wait(&all_configured);
	tinyvm *vm = tinyvm_create(config, 0, &err);

	MUST(vm);
	MUST(!tinyvm_file_write(vm, "/home-of", tenant->home, strlen(tenant->home), 0, 0, NULL,
				&err));
	tinyvm_close(vm);
	tinyvm_config_free(config);
	tinyvm_context_free(context);
	return NULL;
}

int main(int argc, const char **argv)
{
	struct tenant tenants[TENANTS];

	MUST(argc > 2 * TENANTS && pthread_barrier_init(&all_configured, NULL, TENANTS) == 0);
	settings = argv + 1 + 2 * (size_t)TENANTS;
	for (size_t i = 0; i < TENANTS; i++) {
		tenants[i] = (struct tenant){.home = argv[1 + 2 * i], .secret = argv[2 + 2 * i]};
		MUST(pthread_create(&tenants[i].thread, NULL, serve_tenant, &tenants[i]) == 0);
	}
	for (size_t i = 0; i < TENANTS; i++)
		MUST(pthread_join(tenants[i].thread, NULL) == 0);
	return 0;
}
