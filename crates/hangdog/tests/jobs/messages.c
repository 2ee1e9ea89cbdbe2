/* Jobs of MPI whose fault lies in the arguments of a call, and their healthy twins. Usage: messages SCENARIO */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define LARGE (1 << 20)

static int rank, size, word, words[LARGE];

static void give(int to, int tag, MPI_Comm comm) {
    MPI_Send(&word, 1, MPI_INT, to, tag, comm); /* the send */
}

static void take(int from, int tag, MPI_Comm comm) {
    MPI_Recv(&word, 1, MPI_INT, from, tag, comm, MPI_STATUS_IGNORE);
}

/* Every way to pass a message, after which none is left over. Whatever the recorder miscounts shows in a later hang. */
static void use_everything(void) {
    int next = (rank + 1) % size, last = (rank + size - 1) % size, flag, index, count, indices[2], got[2];
    static char buffer[4096];
    MPI_Request requests[2], lasting[2];
    MPI_Status status;
    MPI_Message message;
    MPI_Buffer_attach(buffer, sizeof buffer);
    MPI_Send_init(&rank, 1, MPI_INT, next, 7, WORLD, &lasting[0]);
    MPI_Recv_init(got, 1, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, &lasting[1]);
    for (int tag = 1000; tag < 1100; tag++) {
        MPI_Irecv(got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
        MPI_Issend(&rank, 1, MPI_INT, next, tag, WORLD, &requests[1]);
        flag = count = 0;
        switch (tag % 7) {
        case 0: MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); break;
        case 1: while (!flag) MPI_Testall(2, requests, &flag, MPI_STATUSES_IGNORE); break;
        case 2: do MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE); while (index != MPI_UNDEFINED); break;
        case 3: do MPI_Testany(2, requests, &index, &flag, &status); while (!flag || index != MPI_UNDEFINED); break;
        case 4: while (count != MPI_UNDEFINED) MPI_Waitsome(2, requests, &count, indices, MPI_STATUSES_IGNORE); break;
        case 5: while (count != MPI_UNDEFINED) MPI_Testsome(2, requests, &count, indices, MPI_STATUSES_IGNORE); break;
        default:
            while (!flag) MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
            MPI_Wait(&requests[1], &status);
        }
        if (got[0] != last) abort();
    }
    MPI_Startall(2, lasting);
    MPI_Waitall(2, lasting, MPI_STATUSES_IGNORE);
    MPI_Start(&lasting[1]);
    MPI_Start(&lasting[0]);
    MPI_Waitall(2, lasting, MPI_STATUSES_IGNORE);
    MPI_Request_free(&lasting[0]);
    MPI_Request_free(&lasting[1]);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 8, got, 1, MPI_INT, last, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(got, 1, MPI_INT, next, 9, MPI_ANY_SOURCE, 9, WORLD, &status);
    if (status.MPI_SOURCE != last) abort();
    MPI_Bsend(&rank, 1, MPI_INT, next, 10, WORLD);
    MPI_Probe(last, 10, WORLD, MPI_STATUS_IGNORE);
    MPI_Mprobe(MPI_ANY_SOURCE, 10, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(got, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Irecv(got, 1, MPI_INT, last, 11, WORLD, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    give(MPI_PROC_NULL, 12, WORLD);
    take(MPI_PROC_NULL, 13, WORLD);
    MPI_Ibarrier(WORLD, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
}

static void wrong_tag(void) {
    use_everything();
    if (rank == 0) give(1, 41, WORLD);
    if (rank == 1) take(0, 42, WORLD);
}

static void wrong_communicator(void) {
    MPI_Comm backwards;
    MPI_Comm_split(WORLD, 0, -rank, &backwards);
    if (rank == 0) give(size - 2, 5, backwards);
    if (rank == 1) take(0, 5, WORLD);
    MPI_Barrier(WORLD);
}

static void wrong_root(void) {
    MPI_Comm_set_name(WORLD, "everyone");
    MPI_Gather(&word, 1, MPI_INT, words, 1, MPI_INT, rank == 2 ? 2 : 0, WORLD);
}

static void ring_of_receives(void) {
    take((rank + 1) % size, 3, WORLD);
    give((rank + size - 1) % size, 3, WORLD);
}

static void ring_of_large_sends(void) {
    MPI_Send(words, LARGE, MPI_INT, (rank + 1) % size, 3, WORLD);
    MPI_Recv(words, LARGE, MPI_INT, (rank + size - 1) % size, 3, WORLD, MPI_STATUS_IGNORE);
}

static void lives_on_buffering(void) {
    give((rank + 1) % size, 3, WORLD);
    take((rank + size - 1) % size, 3, WORLD);
}

static void one_answer_is_missing(void) {
    for (int answer = 1; rank == 0 && answer < size; answer++) take(MPI_ANY_SOURCE, 1, WORLD);
    if (rank == 1) give(0, 1, WORLD);
}

static void await_either(void) {
    MPI_Request requests[2];
    int index;
    for (int peer = 1; peer <= 2; peer++) MPI_Irecv(&words[peer], 1, MPI_INT, peer, 1, WORLD, &requests[peer - 1]);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    give(1, 2, WORLD);
    MPI_Wait(&requests[1 - index], MPI_STATUS_IGNORE);
}

/* Ranks 0 and 1 wait for each other, but rank 2 can free them. */
static void either_may_answer(void (*dawdle)(void)) {
    if (rank == 0) await_either();
    if (rank == 1) take(0, 2, WORLD);
    if (rank == 2) dawdle();
    if (rank > 0) give(0, 1, WORLD);
}

static void stay_away(void) { pause(); }
static void sleep_a_while(void) { sleep(4); }
static void leave(void) { MPI_Finalize(); exit(0); }
static void the_third_is_stuck(void) { either_may_answer(stay_away); }
static void the_third_has_left(void) { either_may_answer(leave); }
static void the_third_is_late(void) { either_may_answer(sleep_a_while); }

static void never_started(void) {
    MPI_Request request;
    if (rank == 0) MPI_Send_init(&word, 1, MPI_INT, 1, 6, WORLD, &request);
    if (rank == 1) take(0, 6, WORLD);
    MPI_Barrier(WORLD);
}

static void polls_for_the_wrong_tag(void) {
    MPI_Request request;
    int done = rank != 1;
    if (rank == 0) give(1, 41, WORLD);
    if (rank == 1) MPI_Irecv(&word, 1, MPI_INT, 0, 42, WORLD, &request);
    while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void one_skips_a_collective(void) {
    MPI_Comm rows;
    for (int turn = 0; turn < 1100; turn++) {
        MPI_Comm_dup(MPI_COMM_SELF, &rows);
        MPI_Comm_free(&rows);
    }
    MPI_Comm_dup(WORLD, &rows);
    MPI_Comm_set_name(rows, "rows");
    for (int step = 0; step < 5; step++) {
        MPI_Barrier(rows);
        if (rank != 1 || step != 3) MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, rows);
    }
}

static void *answer_later(void *unused) {
    sleep(4);
    give(1, 1, WORLD);
    return unused;
}

/* The main threads wait for each other, until a second thread sends. */
static void a_thread_answers(void) {
    pthread_t thread;
    if (rank == 0) pthread_create(&thread, NULL, answer_later, NULL);
    take(1 - rank, 1, WORLD);
    if (rank == 0) pthread_join(thread, NULL);
    if (rank == 1) give(0, 1, WORLD);
}

static void ring(union sigval unused) { give(1, 1, WORLD); }

/* The same, where that thread is not there until a timer starts it. */
static void a_timers_thread_answers(void) {
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = ring}, &timer);
    if (rank == 0) timer_settime(timer, 0, &(struct itimerspec){.it_value = {5}}, NULL);
    take(1 - rank, 1, WORLD);
    if (rank == 1) give(0, 1, WORLD);
}

static void merge_slowly(void *from, void *into, int *count, MPI_Datatype *type) {
    for (int part = 0; part < 50; part++) usleep(100000);
}

static void reduces_slowly(void) {
    MPI_Op merge;
    MPI_Op_create(merge_slowly, 1, &merge);
    MPI_Reduce(&word, words, 1, MPI_INT, merge, 0, WORLD);
    MPI_Barrier(WORLD);
}

/* Rank 1 counts towards a flag in shared memory, and no branch of its own tests that count. */
static void counts_in_a_window(void) {
    volatile int *flag;
    int unit, is_told = 0;
    MPI_Aint bytes;
    MPI_Win window;
    MPI_Win_allocate_shared(rank ? 0 : 4, 4, MPI_INFO_NULL, WORLD, (void *)&flag, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, (void *)&flag);
    *flag = 0;
    MPI_Barrier(WORLD);
    for (int ticks = 0; rank == 1 && !is_told; usleep(100000)) {
        *flag = ++ticks / 50;
        MPI_Iprobe(0, 1, WORLD, &is_told, MPI_STATUS_IGNORE);
    }
    while (!*flag) usleep(10000);
    rank ? take(0, 1, WORLD) : give(1, 1, WORLD);
    MPI_Win_free(&window);
}

#define SCENARIO(name) {#name, name}
static const struct { const char *name; void (*run)(void); } SCENARIOS[] = {
    SCENARIO(use_everything),        SCENARIO(wrong_tag),          SCENARIO(wrong_communicator),
    SCENARIO(wrong_root),            SCENARIO(ring_of_receives),   SCENARIO(ring_of_large_sends),
    SCENARIO(lives_on_buffering),    SCENARIO(never_started),      SCENARIO(one_answer_is_missing),
    SCENARIO(the_third_is_stuck),    SCENARIO(the_third_has_left), SCENARIO(the_third_is_late),
    SCENARIO(one_skips_a_collective), SCENARIO(a_thread_answers),  SCENARIO(polls_for_the_wrong_tag),
    SCENARIO(a_timers_thread_answers), SCENARIO(reduces_slowly),   SCENARIO(counts_in_a_window),
};

int main(int count, char **arguments) {
    int level;
    MPI_Init_thread(NULL, NULL, strstr(arguments[1], "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    for (size_t at = 0; at < sizeof SCENARIOS / sizeof *SCENARIOS; at++) {
        if (count == 2 && strcmp(arguments[1], SCENARIOS[at].name) == 0) {
            SCENARIOS[at].run();
            return MPI_Finalize();
        }
    }
    return 2;
}
