/* A test job is a table of scenarios, chosen by the first argument. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* How long a healthy scenario stays silent. */
#define SECONDS 4
#define FN __attribute__((noinline, unused))
/* That many instructions which do nothing. */
#define IDLE(count) __asm__ volatile(".rept " #count "\nnop\n.endr")
#define SCENARIO(name) if (strcmp(argv[1], #name) == 0) { name(); return 0; }

FN static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

FN static pthread_t start(void *(*function)(void *), long argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, (void *)argument);
    return thread;
}

FN static void *shared_page(void) {
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

/* Returns in each rank. The launcher waits for all of them, whatever their fate. */
FN static int fork_ranks(int count) {
    for (int rank = 0; rank < count; rank++) {
        if (fork() != 0) continue;
        char text[16];
        snprintf(text, sizeof text, "%d", rank);
        setenv("RANK", text, 1);
        return rank;
    }
    int status, failed = 0;
    while (wait(&status) > 0) failed |= status != 0;
    exit(failed);
}
