//go:build ibverbs && linux && cgo

// Before version 52, librdmacm missorts devices whose addresses in memory are 2 GiB or more apart, as they are when
// different threads allocated them. When a device comes or goes it then forgets others, and deadlocks if that leaves
// none. So one thread makes every list. It is not a goroutine, because it lasts as long as the process.

#include "shim.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static bool started;
static sem_t asked, answered;
static struct ibv_context **list;
static int length;

static void take(sem_t *semaphore) {
	while (sem_wait(semaphore))
		continue; // A signal interrupted it.
}

static void *serve(void *unused) {
	for (;;) {
		take(&asked);
		list = rdma_get_devices(&length);
		sem_post(&answered);
	}
	return unused;
}

static bool start(void) {
	sem_init(&asked, 0, 0);
	sem_init(&answered, 0, 0);
	// The thread inherits the mask, and so leaves the process's signals to Go's threads.
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_t thread;
	int err = pthread_create(&thread, NULL, serve, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return !err;
}

struct ibv_context **shim_get_devices(int *count) {
	if (!started && !(started = start()))
		return rdma_get_devices(count);
	sem_post(&asked);
	take(&answered);
	*count = length;
	return list;
}
