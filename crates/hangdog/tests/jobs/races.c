/* Races that almost never fire by themselves, each of another kind. */
#include "scenario.h"
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/un.h>

#define ROUNDS 8
#define EACH_ROUND for (int round = 1; round <= ROUNDS; round++)

FN static void require(int holds, const char *what) {
    if (!holds) { fprintf(stderr, "%s\n", what); exit(1); }
}

/* Makes no system call. */
FN static void compute(int microseconds) {
    for (double end = now() + microseconds / 1e6; now() < end;) {}
}

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bell = PTHREAD_COND_INITIALIZER;
static sem_t done;
static _Atomic int posted, table;

/* The bell is rung without the lock, so it can ring between the look and the wait. */
static void *serve(void *unused) {
    EACH_ROUND {
        pthread_mutex_lock(&first);
        while (posted < round) { compute(100); pthread_cond_wait(&bell, &first); }
        pthread_mutex_unlock(&first);
        sem_post(&done);
    }
    return unused;
}

static void lost_wakeup(void) {
    sem_init(&done, 0, 0);
    start(serve, 0);
    EACH_ROUND { usleep(9000); posted++; pthread_cond_signal(&bell); sem_wait(&done); }
}

static void *lock_both(void *is_reversed) {
    EACH_ROUND {
        if (is_reversed) sem_wait(&done); else sem_post(&done);
        usleep(is_reversed ? 2000 : 11000);
        pthread_mutex_lock(is_reversed ? &second : &first);
        compute(100);
        pthread_mutex_lock(is_reversed ? &first : &second);
        pthread_mutex_unlock(&first);
        pthread_mutex_unlock(&second);
    }
    return NULL;
}

static void lock_order(void) {
    sem_init(&done, 0, 0);
    pthread_t other = start(lock_both, 1);
    lock_both(NULL);
    pthread_join(other, NULL);
}

static void *fill_table(void *unused) { table = 1; return unused; }

static void thread_start(void) {
    pthread_t filler = start(fill_table, 0);
    usleep(40000);
    require(table, "the table is empty");
    pthread_join(filler, NULL);
}

typedef struct { pthread_barrier_t barrier; volatile int values[32], reader, taken; } Page;

static Page *page_for(int ranks) {
    Page *page = shared_page();
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&page->barrier, &shared, ranks);
    return page;
}

/* Ranks take turns by the clock. */
static void lost_update(void) {
    Page *page = page_for(3);
    int rank = fork_ranks(3);
    EACH_ROUND {
        pthread_barrier_wait(&page->barrier);
        usleep(1000 + rank * 8000);
        int seen = page->values[0];
        compute(60);
        page->values[0] = seen + 1;
    }
    pthread_barrier_wait(&page->barrier);
    require(page->values[0] == 3 * ROUNDS, "an update was lost");
}

static void torn_read(void) {
    Page *page = page_for(2);
    int rank = fork_ranks(2);
    EACH_ROUND {
        pthread_barrier_wait(&page->barrier);
        usleep(rank ? 12000 : 1000);
        if (rank) { page->values[2] |= page->values[0] != page->values[1]; continue; }
        page->values[0] = round;
        compute(200);
        page->values[1] = round;
    }
    require(!page->values[2], "the halves differed");
}

static void early_connect(void) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path + 1, 40, "race-%d", getpid());
    int rank = fork_ranks(2), end = socket(AF_UNIX, SOCK_STREAM, 0);
    if (rank == 0) {
        require(!bind(end, (void *)&address, sizeof address) && !listen(end, 1), "listen");
        usleep(100000);
    } else {
        usleep(40000);
        require(!connect(end, (void *)&address, sizeof address), "connection refused");
    }
}

/* Only the very end of the run is at risk. */
static void early_teardown(void) {
    Page *page = page_for(4);
    int rank = fork_ranks(4);
    page->values[0] = 1;
    EACH_ROUND { usleep(8000); pthread_barrier_wait(&page->barrier); }
    if (rank == 0) { usleep(40000); page->values[0] = 0; }
    if (rank == 3) require(page->values[0], "the buffer is gone");
}

/* A ring of slots with no acknowledgement. */
static void overrun(void) {
    Page *page = page_for(2);
    int ends[2], chunk;
    require(!pipe(ends), "pipe");
    if (fork_ranks(2) == 0)
        for (chunk = 0; chunk < 96; chunk++) { usleep(700); page->values[chunk % 32] = chunk; require(write(ends[1], &chunk, 4) == 4, "write"); }
    else
        do require(read(ends[0], &chunk, 4) == 4 && page->values[chunk % 32] == chunk, "a slot was overwritten"); while (chunk < 95);
}

FN static int is_held(int pid) {
    char path[32], state = 't';
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%*d %*s %c", &state) != 1) state = 't';
    if (file) fclose(file);
    return !strchr("RSD", state);
}

/* The same, except that a reader which only lacks a core is waited for. So a loaded machine does not set it off. */
static void overrun_of_the_held(void) {
    Page *page = page_for(2);
    int ends[2], chunk;
    require(!pipe(ends), "pipe");
    if (fork_ranks(2) == 0)
        for (chunk = 0; chunk < 96; chunk++) {
            do usleep(700); while (chunk - page->taken >= 32 && !(page->reader && is_held(page->reader)));
            page->values[chunk % 32] = chunk;
            require(write(ends[1], &chunk, 4) == 4, "write");
        }
    else
        for (page->reader = getpid(); page->taken < 96; page->taken++)
            require(read(ends[0], &chunk, 4) == 4 && page->values[chunk % 32] == chunk, "a slot was overwritten");
}

/* Rank 0 makes do with either of two replicas, so both must be late at once. */
static void both_replicas(void) {
    Page *page = page_for(3);
    int rank = fork_ranks(3);
    EACH_ROUND {
        pthread_barrier_wait(&page->barrier);
        usleep(rank ? 1000 : 20000);
        if (rank) page->values[rank] = round;
        else if (page->values[1] != round && page->values[2] != round) page->values[0] = 1;
    }
    require(!page->values[0], "no replica was ready");
}

/* Of 300 steps, one hands a value over by the clock. */
static void one_step_of_many(void) {
    Page *page = page_for(2);
    int rank = fork_ranks(2);
    for (int step = 0; step < 300; step++) {
        pthread_barrier_wait(&page->barrier);
        if (step != 211) continue;
        if (rank == 0) { usleep(15000); page->values[0]++; continue; }
        int seen = page->values[0];
        getppid();
        page->values[0] = seen + 1;
    }
    require(page->values[0] == 2, "an update was lost");
}

static volatile sig_atomic_t is_told;
static void tell(int signal) { is_told = signal; }

/* The signal can come between the look and the pause, which are two instructions apart. */
static void check_then_pause(void) {
    signal(SIGUSR1, tell);
    if (fork() == 0) { usleep(30000); kill(getppid(), SIGUSR1); return; }
    usleep(10000);
    if (!is_told) pause();
    wait(NULL);
}

static volatile int is_ready, *volatile published;

static void *subscribe(void *unused) {
    while (!is_ready) usleep(300);
    require(published != NULL, "it was ready before it was there");
    return unused;
}

/* Two stores in the wrong order, far from any system call. */
static void early_publish(void) {
    pthread_t subscriber = start(subscribe, 0);
    compute(15000);
    is_ready = 1;
    published = &is_ready;
    compute(3000);
    pthread_join(subscriber, NULL);
}

static void *close_twice(void *file) {
    usleep(10000);
    close((long)file);
    close((long)file);
    return NULL;
}

static void double_close(void) {
    char byte;
    pthread_t closer = start(close_twice, open("/dev/null", O_RDONLY));
    usleep(25000);
    int zero = open("/dev/zero", O_RDONLY);
    pthread_join(closer, NULL);
    require(read(zero, &byte, 1) == 1, "another thread closed our file");
}

static void *keep_log(void *unused) {
    EACH_ROUND { usleep(4000); compute(200); pthread_mutex_lock(&first); table++; pthread_mutex_unlock(&first); }
    return unused;
}

static void fork_with_lock(void) {
    pthread_t logger = start(keep_log, 0);
    usleep(23000);
    if (fork() == 0) _exit(pthread_mutex_lock(&first));
    wait(NULL);
    pthread_join(logger, NULL);
}

int main(int argc, char **argv) {
    (void)argc;
    SCENARIO(lost_wakeup) SCENARIO(lock_order) SCENARIO(thread_start) SCENARIO(lost_update) SCENARIO(torn_read)
    SCENARIO(early_connect) SCENARIO(early_teardown) SCENARIO(overrun) SCENARIO(both_replicas)
    SCENARIO(one_step_of_many) SCENARIO(check_then_pause) SCENARIO(early_publish) SCENARIO(double_close)
    SCENARIO(fork_with_lock) SCENARIO(overrun_of_the_held)
    return 2;
}
