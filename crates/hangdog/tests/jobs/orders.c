/* Races that are over within microseconds of their threads' birth, each with a correct twin. */
#include "scenario.h"

#define CROWD 12

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int is_locking, is_open, *table;

static void *open_table(void *unused) {
    if (is_locking) pthread_mutex_lock(&lock);
    is_open = 1;
    table = &is_open;
    if (is_locking) pthread_mutex_unlock(&lock);
    return unused;
}

static void *use_table(void *unused) {
    if (is_locking) pthread_mutex_lock(&lock);
    if (is_open)
        if (!table) _exit(1);
    if (is_locking) pthread_mutex_unlock(&lock);
    return unused;
}

/* The user must run while every opener that has begun is between its two stores. */
static void crowd(void) {
    pthread_t threads[CROWD + 1];
    for (int at = 0; at <= CROWD; at++) threads[at] = start(at < CROWD ? open_table : use_table, 0);
    for (int at = 0; at <= CROWD; at++) pthread_join(threads[at], NULL);
}

static void locked_crowd(void) {
    is_locking = 1;
    crowd();
}

static void count_in_two_processes(int is_atomic) {
    int *count = shared_page();
    for (int child = 0; child < 2; child++) {
        if (fork() != 0) continue;
        if (is_atomic) _exit(__atomic_fetch_add(count, 1, __ATOMIC_SEQ_CST) > 1);
        int seen = *count;
        *count = seen + 1;
        _exit(0);
    }
    while (wait(NULL) > 0) {}
    exit(*count != 2);
}

static void counter(void) { count_in_two_processes(0); }
static void atomic_counter(void) { count_in_two_processes(1); }

int main(int argc, char **argv) {
    (void)argc;
    SCENARIO(crowd) SCENARIO(locked_crowd) SCENARIO(counter) SCENARIO(atomic_counter)
    return 2;
}
