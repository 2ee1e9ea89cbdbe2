/* Jobs that never end. The function to blame is called `guilty` unless all share the blame. */
#include "scenario.h"
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static volatile long flag, sink;
static pthread_mutex_t locks[3] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t together;

FN void wait_for_nothing(void) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    for (pthread_mutex_lock(&own);;) pthread_cond_wait(&never, &own);
}

FN void guilty(void) {
    if (!flag) wait_for_nothing();
    sink = 1;
}

FN void *take_two(void *first) {
    pthread_mutex_lock(&locks[(long)first]);
    pthread_barrier_wait(&together);
    pthread_mutex_lock(&locks[((long)first + 1) % 3]);
    return NULL;
}

FN void *bystander(void *unused) {
    pthread_barrier_wait(&together);
    pthread_mutex_lock(&locks[0]);
    return unused;
}

FN void *heartbeat(void *unused) {
    for (long beat = 0;; beat++) printf("alive %ld at %ld\n", beat, time(NULL)), fflush(stdout), usleep(200000);
    return unused;
}

FN void *crunch(void *unused) {
    for (double end = now() + 1e6; now() < end;) sink = sink * 3 + 1;
    return unused;
}

FN void lock_cycle(void) {
    pthread_barrier_init(&together, NULL, 4);
    start(crunch, 0), start(take_two, 0), start(take_two, 1), start(take_two, 2);
    pthread_join(start(bystander, 0), NULL);
}

FN void *write_then_lock(void *unused) {
    pthread_rwlock_wrlock(&table);
    pthread_barrier_wait(&together);
    pthread_mutex_lock(&locks[0]);
    return unused;
}

FN void rwlock_cycle(void) {
    pthread_barrier_init(&together, NULL, 2);
    pthread_mutex_lock(&locks[0]);
    start(write_then_lock, 0);
    pthread_barrier_wait(&together);
    pthread_rwlock_rdlock(&table);
}

FN void *hold_and_wait(void *unused) {
    pthread_mutex_lock(&locks[0]);
    pthread_barrier_wait(&together);
    guilty();
    return unused;
}

FN void holder_is_stuck(void) {
    pthread_barrier_init(&together, NULL, 2);
    start(heartbeat, 0), start(hold_and_wait, 0), bystander(NULL);
}

FN void file_lock_cycle(void) {
    _Atomic int *locked = shared_page();
    int rank = fork_ranks(2);
    flock(open(rank ? "a" : "b", O_CREAT | O_RDWR, 0600), LOCK_EX);
    for (++*locked; *locked < 2;) {}
    flock(open(rank ? "b" : "a", O_CREAT | O_RDWR, 0600), LOCK_EX);
}

FN void forgets_to_close(void) {
    int ends[2];
    char byte;
    sink = pipe(ends) + read(ends[0], &byte, 1);
}

FN void both_send_first(void) {
    static char message[1 << 22];
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    int rank = fork_ranks(2);
    close(ends[!rank]);
    sink = write(ends[rank], message, sizeof message);
}

FN void spins_with_backoff(void) {
    for (int spins = 0; !flag;)
        if (++spins > 20) spins = 0, sched_yield();
}

FN void counts_its_spins(void) {
    while (!flag) sink++;
}

FN void polls_and_chatters(void) {
    time_t began = time(NULL);
    for (long tries = 0; access("ready", F_OK) != 0; usleep(20000))
        if (++tries % 5 == 0) printf("still waiting after %ld s\n", time(NULL) - began), fflush(stdout);
}

FN void polls_slowly(void) {
    while (!flag) sleep(1);
}

FN void two_miss_the_barrier(void) {
    pthread_barrier_t *barrier = shared_page();
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared), pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(barrier, &shared, 3);
    if (fork_ranks(3) != 1) guilty();
    pthread_barrier_wait(barrier);
}

FN void one_misses_the_spin(void) {
    _Atomic int *arrived = shared_page();
    if (fork_ranks(2) == 1) guilty();
    for (++*arrived; *arrived < 2;) {}
}

/* Rank 0 gathers a byte from each of the others, and then answers them all. */
FN void hub_waits_for_a_spoke(void) {
    int links[5][2];
    char byte = 0;
    for (int i = 0; i < 5; i++) socketpair(AF_UNIX, SOCK_STREAM, 0, links[i]);
    int rank = fork_ranks(5);
    for (int i = 0; i < 5; i++) close(rank ? links[i][0] : -1), close(rank == i ? -1 : links[i][1]);
    for (int i = 1; rank == 0 && i < 5; i++) sink = read(links[i][0], &byte, 1);
    if (rank == 3) guilty();
    sink = write(links[rank][1], &byte, 1) + read(links[rank][1], &byte, 1);
}

FN void ranks_child_is_stuck(void) {
    _Atomic int *arrived = shared_page();
    if (fork_ranks(3) == 2) fork() ? (void)wait(NULL) : guilty();
    for (++*arrived; *arrived < 3;) usleep(1000);
}

FN void one_leaves_early(void) {
    _Atomic int *arrived = shared_page();
    int rank = fork_ranks(3);
    if (rank == 1) exit(3);
    for (++*arrived; *arrived < 3;) usleep(1000);
}

FN void one_is_stopped(void) {
    _Atomic int *arrived = shared_page();
    if (fork_ranks(2) == 0) raise(SIGSTOP);
    for (++*arrived; *arrived < 2;) sched_yield();
}

FN void main_thread_leaves(void) {
    pthread_barrier_init(&together, NULL, 1);
    start(hold_and_wait, 0);
    pthread_exit(NULL);
}

FN void *arrive(void *is_late) {
    if (is_late) guilty();
    pthread_barrier_wait(&together);
    return is_late;
}

FN void thread_misses_the_barrier(void) {
    pthread_barrier_init(&together, NULL, 3);
    start(arrive, 0), start(arrive, 1), arrive(NULL);
}

FN void spins_in_long_laps(void) {
    while (!flag) IDLE(1400);
}

FN void cannot_be_read(void) {
    prctl(PR_SET_DUMPABLE, 0);
    guilty();
}

FN void vforks(void) {
    if (vfork() == 0) guilty();
}

int main(int argc, char **argv) {
    (void)argc;
    SCENARIO(guilty) SCENARIO(lock_cycle) SCENARIO(rwlock_cycle) SCENARIO(holder_is_stuck) SCENARIO(file_lock_cycle)
    SCENARIO(forgets_to_close) SCENARIO(both_send_first) SCENARIO(spins_with_backoff) SCENARIO(counts_its_spins)
    SCENARIO(polls_and_chatters) SCENARIO(polls_slowly) SCENARIO(two_miss_the_barrier) SCENARIO(one_misses_the_spin)
    SCENARIO(hub_waits_for_a_spoke) SCENARIO(ranks_child_is_stuck) SCENARIO(one_leaves_early) SCENARIO(one_is_stopped)
    SCENARIO(main_thread_leaves) SCENARIO(thread_misses_the_barrier) SCENARIO(cannot_be_read)
    SCENARIO(spins_in_long_laps) SCENARIO(vforks)
    return 2;
}
