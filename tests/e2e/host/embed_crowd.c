/*
 * embed_crowd VMS COMMANDS [KEY VALUE]...: has that many commands running at once in each of that
 * many sandboxes. Each command has a thread; each sandbox is made by a thread that ends at once.
 */
#include <pthread.h>

#include "embed.h"

#define MAX_THREADS 256

static tinyvm_config *config;
static tinyvm *vms[MAX_THREADS];
static size_t vm_count;
static pthread_barrier_t all_running;

static void *create(void *number)
{
	tinyvm **vm = &vms[*(size_t *)number];

	*vm = tinyvm_create(config, 0, &err);
	MUST(*vm);
	return NULL;
}

static void *converse(void *context)
{
	size_t number = *(size_t *)context;
	tinyvm *vm = vms[number % vm_count];
	tinyvm_command *command = start_script(vm, "read n; echo $n $HOSTNAME; exit $n");
	char text[128];

	await(command, TINYVM_STARTED);
	pthread_barrier_wait(&all_running);
	tinyvm_record *facts = tinyvm_inspect(vm, &err);

	MUST(facts && !strcmp(tinyvm_record_get(facts, "state", 0), "running"));
	tinyvm_record_free(facts);
	int length = snprintf(text, sizeof(text), "%zu\n", number);

	MUST(tinyvm_command_write(command, text, (size_t)length, &err) == length);
	snprintf(text, sizeof(text), "%zu %s\n", number, tinyvm_name(vm));
	expect_end(command, text, (int)number);
	pthread_barrier_wait(&all_running);
	/* One thread ends each sandbox while the others wait for that on the same handle. */
	MUST(number >= vm_count || tinyvm_stop(vm, 0, &err) == 0);
	MUST(tinyvm_wait(vm, TINYVM_GONE, -1, &err) == 1);
	return NULL;
}

static void run_threads(size_t count, void *(*work)(void *))
{
	pthread_t threads[MAX_THREADS];
	size_t numbers[MAX_THREADS];

	for (size_t i = 0; i < count; i++) {
		numbers[i] = i;
		MUST(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0);
	}
	for (size_t i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, const char **argv)
{
	MUST(argc > 2);
	vm_count = strtoul(argv[1], NULL, 10);
	size_t command_count = vm_count * strtoul(argv[2], NULL, 10);

	MUST(command_count && command_count <= MAX_THREADS);
	config = configure(argv + 3);
	pthread_barrier_init(&all_running, NULL, (unsigned)command_count);
	run_threads(vm_count, create);
	run_threads(command_count, converse);
	for (size_t i = 0; i < vm_count; i++)
		tinyvm_close(vms[i]);
	return 0;
}
