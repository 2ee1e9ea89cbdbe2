/* Four ranks run a list of ops in step. `make-repository` gives this file a history, in which one commit adds a race. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 4, SENDER = 0, RECEIVER = 2, SHARED_FD = 20, BELL_FD = 21, RING_FD = 22, OP_US = 500, UPLOAD_US = 8000 };
typedef struct { pthread_barrier_t barrier; _Atomic int uploads, asleep; } Shared;

static Shared *shared;
static int rank, gathers, cached_tiles;

static int is_set(const char *name, const char *level) {
    return getenv(name) && !strcmp(getenv(name), level);
}

static void evict_tiles(void) {
    for (; cached_tiles > 0; cached_tiles--) usleep(20);
}

static void await_upload(void) {
    char bell;
    while (shared->uploads < gathers) {
        evict_tiles();
        shared->asleep = 1;
        if (shared->uploads >= gathers) break;
        if (read(BELL_FD, &bell, 1) != 1) exit(1);
    }
}

static void upload(void) {
    usleep(UPLOAD_US);
    shared->uploads++;
    if (atomic_exchange(&shared->asleep, 0) || !is_set("DOORBELL", "lazy"))
        if (write(RING_FD, "!", 1) != 1) exit(1);
}

static void run_op(const char *op) {
    usleep(OP_US);
    if (!strcmp(op, "tilize") && is_set("LAYOUT", "tile")) cached_tiles = 3;
    if (!strcmp(op, "all_gather")) {
        gathers++;
        if (rank == SENDER) upload();
        if (rank == RECEIVER) await_upload();
    }
    pthread_barrier_wait(&shared->barrier);
}

/* An old bug that has nothing to do with the race. */
static void open_device(void) {
    unsigned luck;
    if (rank == 3 && getrandom(&luck, sizeof luck, 0) > 0 && luck % 50 == 0) raise(SIGSEGV);
}

static Shared *map_shared(void) {
    return mmap(NULL, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, SHARED_FD, 0);
}

static int launch(char **argv) {
    int bell[2], status;
    pid_t ranks[RANKS];
    pthread_barrierattr_t across_processes;
    dup2(memfd_create("shared", 0), SHARED_FD);
    if (ftruncate(SHARED_FD, sizeof(Shared)) || pipe(bell)) return 1;
    dup2(bell[0], BELL_FD);
    dup2(bell[1], RING_FD);
    pthread_barrierattr_init(&across_processes);
    pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&map_shared()->barrier, &across_processes, RANKS);
    for (rank = 0; rank < RANKS; rank++) {
        if ((ranks[rank] = fork())) continue;
        setenv("RANK", (char[]){'0' + rank, 0}, 1);
        setenv("PIPELINE_RANK", getenv("RANK"), 1);
        execv(argv[0], argv);
        _exit(1);
    }
    for (pid_t ended; (ended = wait(&status)) > 0;) {
        for (rank = 0; rank < RANKS; rank++) {
            if (ranks[rank] == ended) ranks[rank] = 0;
            if (status && ranks[rank]) kill(ranks[rank], SIGTERM);
        }
        if (status) return 1;
    }
    return 0;
}

int main(int argc, char **argv) {
    if (!getenv("PIPELINE_RANK")) return launch(argv);
    rank = atoi(getenv("PIPELINE_RANK"));
    shared = map_shared();
    open_device();
    for (int op = 1; op < argc; op++) run_op(argv[op]);
}
