/* Has a data race, to show that ThreadSanitizer works on this host and that its report is seen. */
#include <pthread.h>
#include <sched.h>
#include <stddef.h>

static volatile int shared;
static int done;

static void *touch(void *unused)
{
	shared++;
	__atomic_store_n(&done, 1, __ATOMIC_RELAXED);
	return unused;
}

int main(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, touch, NULL);
	while (!__atomic_load_n(&done, __ATOMIC_RELAXED))
		sched_yield();
	shared++;
	return pthread_join(thread, NULL);
}
