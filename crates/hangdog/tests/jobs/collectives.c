/* MPI jobs, healthy and hung. Every waiting rank polls at full speed. */
#include "scenario.h"
#include <mpi.h>

static int rank, size;
static volatile double sink;

FN int all_agree(int vote) {
    int all;
    MPI_Allreduce(&vote, &all, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return all;
}

FN void only_communicates(void) {
    for (double end = now() + SECONDS; all_agree(now() < end);) {}
}

FN void has_a_straggler(void) {
    for (double end = now() + SECONDS; rank == 1 && now() < end;) sink += 1;
    all_agree(1);
}

FN void tests_while_one_sleeps(void) {
    MPI_Request request;
    if (rank == 0) sleep(SECONDS);
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

FN void guilty(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    sink = 1;
}

FN void two_are_in_another(void) {
    if (rank == 1 || rank == 3) guilty();
    all_agree(1);
}

FN void third_is_in_another(void) {
    if (rank == 2) guilty();
    all_agree(1);
}

FN void last_sleeps(void) {
    if (rank == size - 1) sleep(SECONDS);
    all_agree(1);
}

FN void one_finalizes_early(void) {
    if (rank == 0) all_agree(1);
}

FN void await_file(void) {
    while (access("ready", F_OK) != 0) usleep(10000);
}

FN void worker_never_answers(void) {
    int value = 0;
    for (int worker = 1; rank == 0 && worker < size; worker++)
        MPI_Recv(&value, 1, MPI_INT, worker, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 2) await_file();
    MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

FN void tests_for_ever(void) {
    MPI_Request request;
    MPI_Irecv(&size, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, &request);
    for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

FN void *compute_and_send(void *unused) {
    for (double end = now() + SECONDS; now() < end;) sink += 1;
    MPI_Send(&size, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    return unused;
}

FN void overlaps(void) {
    if (rank == 0) MPI_Recv(&size, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else pthread_detach(start(compute_and_send, 0));
    MPI_Barrier(MPI_COMM_WORLD);
}

FN void one_crashes(void) {
    all_agree(1);
    if (rank == 1) raise(SIGSEGV);
    all_agree(1);
}

static int play(char **argv) {
    SCENARIO(only_communicates) SCENARIO(has_a_straggler) SCENARIO(tests_while_one_sleeps) SCENARIO(two_are_in_another)
    SCENARIO(one_finalizes_early) SCENARIO(worker_never_answers) SCENARIO(tests_for_ever) SCENARIO(one_crashes)
    SCENARIO(third_is_in_another) SCENARIO(last_sleeps) SCENARIO(overlaps)
    return 2;
}

int main(int argc, char **argv) {
    int wanted = strcmp(argv[1], "overlaps") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int status = play(argv);
    MPI_Finalize();
    return status;
}
