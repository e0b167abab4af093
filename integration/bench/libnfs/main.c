// Drives libnfs through its asynchronous API, and prints one result as `nfsrdma-mount bench --json` does.
//
//	libnfs URL read|deliver|write|getattr BLOCK DEPTH SIZE SECONDS
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>

#include <nfsc/libnfs.h>

struct worker {
	uint64_t index, done;
	char *buffer;
};

static struct nfs_context *nfs;
static struct nfsfh *file;
static char work;
static uint64_t block, depth, size, calls, in_flight;
static double deadline;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static double cpu(void) {
	struct rusage u;
	getrusage(RUSAGE_SELF, &u);
	return u.ru_utime.tv_sec + u.ru_stime.tv_sec + (u.ru_utime.tv_usec + u.ru_stime.tv_usec) / 1e6;
}

static void check(int ok, const char *doing) {
	if (!ok) {
		fprintf(stderr, "libnfs: %s: %s\n", doing, nfs ? nfs_get_error(nfs) : "");
		exit(1);
	}
}

static void start(struct worker *w);

// The work read leaves the data in the library's buffer. The work deliver copies it to the caller's, as nfs_pread does.
static void finished(int result, struct nfs_context *unused, void *data, void *private) {
	struct worker *w = private;
	check(result == (int)block, "a call failed or fell short");
	if (work == 'd')
		memcpy(w->buffer, data, block);
	in_flight--, calls++, w->done++;
	if (now() < deadline)
		start(w);
}

static void start(struct worker *w) {
	uint64_t offset = block ? (w->done % (size / block / depth) * depth + w->index) * block : 0;
	int err = work == 'g'   ? nfs_fstat64_async(nfs, file, finished, w)
	          : work == 'w' ? nfs_pwrite_async(nfs, file, offset, block, w->buffer, finished, w)
	                        : nfs_pread_async(nfs, file, offset, block, finished, w);
	check(err == 0, "start a call");
	in_flight++;
}

static void run(struct worker *workers, double seconds) {
	calls = 0, deadline = now() + seconds;
	for (uint64_t i = 0; i < depth; i++)
		start(&workers[i]);
	while (in_flight > 0) {
		struct pollfd p = {.fd = nfs_get_fd(nfs), .events = nfs_which_events(nfs)};
		check(poll(&p, 1, 10000) > 0 && nfs_service(nfs, p.revents) == 0, "serve the socket");
	}
}

int main(int argc, char **argv) {
	check(argc == 7, "wrong arguments");
	work = argv[2][0], block = atoll(argv[3]), depth = atoll(argv[4]), size = atoll(argv[5]);
	double seconds = atof(argv[6]);

	nfs = nfs_init_context();
	struct nfs_url *url = nfs_parse_url_full(nfs, argv[1]);
	check(url && nfs_mount(nfs, url->server, url->path) == 0, "mount");
	check(nfs_open(nfs, url->file, O_RDWR | O_SYNC, &file) == 0, "open");
	check(nfs_get_readmax(nfs) >= block && nfs_get_writemax(nfs) >= block, "the block is over its transfer size");

	struct worker *workers = calloc(depth, sizeof *workers);
	for (uint64_t i = 0; i < depth; i++)
		workers[i] = (struct worker){.index = i, .buffer = memset(malloc(block + 1), 1, block)};
	run(workers, seconds / 5);
	double began = now(), cpu_before = cpu();
	run(workers, seconds);
	printf("[{\"calls\":%lu,\"bytes\":%lu,\"seconds\":%f,\"cpu_seconds\":%f}]\n", calls, calls * block, now() - began,
	       cpu() - cpu_before);
	return 0;
}
