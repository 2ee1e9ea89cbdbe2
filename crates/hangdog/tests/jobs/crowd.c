/* Hangs with many children or threads. */
#include "scenario.h"

#define CROWD (getenv("HANGDOG_CROWD") ? atoi(getenv("HANGDOG_CROWD")) : 100)

FN static void *wait_for_ever(void *unused) {
    for (;;) pause();
    return unused;
}

static void children(void) {
    for (int count = 0; count < CROWD; count++)
        if (fork() == 0) wait_for_ever(NULL);
    wait(NULL);
}

static void threads(void) {
    for (int count = 0; count < CROWD; count++) start(wait_for_ever, 0);
    wait_for_ever(NULL);
}

static pthread_mutex_t only = PTHREAD_MUTEX_INITIALIZER;

FN static void *lock_and_wait(void *unused) {
    pthread_mutex_lock(&only);
    return wait_for_ever(unused);
}

static void mutex(void) {
    for (int count = 0; count < CROWD; count++) start(lock_and_wait, 0);
    lock_and_wait(NULL);
}

int main(int argc, char **argv) {
    (void)argc;
    SCENARIO(children) SCENARIO(threads) SCENARIO(mutex)
    return 2;
}
