// A stand-in for an accelerator board, for the examples `moving_hang` and `two_hangs`.

#include <fcntl.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool wedged;

static const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value ? value : otherwise;
}

static bool is_set(const char *name, const char *value) { return !strcmp(setting(name, ""), value); }

// Tells hangdog which op has been reached. This is all that a real job needs to add.
static void beat(const char *op) {
    static int beats = -1;
    if (beats < 0) beats = open(setting("HANGDOG_BEAT", "/dev/null"), O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    dprintf(beats, "%s\n", op);
}

// Waits for the board to finish the op, which a wedged board never does.
static void synchronise(void) {
    sem_t done;
    sem_init(&done, 0, !wedged);
    while (sem_wait(&done)) {}
}

// Counts the runs of one situation, from 1. Failing on some of every few looks like chance to a search, yet no run of
// luck can change its answer, so the recipes come out the same each time.
static long count_run(const char *folder, const char *situation) {
    unsigned hash = 0;
    for (; *situation; situation++) hash = hash * 31 + (unsigned char)*situation;
    char path[4096];
    mkdir(folder, 0777);
    snprintf(path, sizeof path, "%s/%x", folder, hash);
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0666);
    if (write(file, ".", 1) != 1) perror(path), exit(2);
    return lseek(file, 0, SEEK_CUR);
}
