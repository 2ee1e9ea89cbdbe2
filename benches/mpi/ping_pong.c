/* An 8-byte ping-pong between two ranks. Usage: ping_pong speed|memory
 *
 * `speed` times blocks of it by turns through the recorder and past it, so that both meet the same machine.
 * `memory` gives each message another tag, and prints the resident size after 1 and after 10 million messages.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCKS = 400, TRIPS = 2000 };

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Receive(void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Status *);

static int rank;

static double trips(Send *send, Receive *receive, int count, int first_tag, int tag_step) {
    double word = 0, began = MPI_Wtime();
    for (int tag = first_tag; count-- > 0; tag += tag_step) {
        if (rank == 0) send(&word, 1, MPI_DOUBLE, 1, tag, MPI_COMM_WORLD);
        receive(&word, 1, MPI_DOUBLE, 1 - rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) send(&word, 1, MPI_DOUBLE, 0, tag, MPI_COMM_WORLD);
    }
    return MPI_Wtime() - began;
}

/* MPI's own function, from its offset in the library as `nm` gives it. */
static void *unrecorded(const char *offset) {
    Dl_info library;
    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &library);
    return (char *)library.dli_fbase + strtoul(offset, NULL, 16);
}

static long resident_kilobytes(void) {
    long size, resident = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%ld %ld", &size, &resident) != 2) abort();
    fclose(file);
    return resident * 4;
}

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (strcmp(arguments[1], "speed") == 0) {
        Send *send = unrecorded(arguments[2]);
        Receive *receive = unrecorded(arguments[3]);
        if (send == dlsym(RTLD_DEFAULT, "MPI_Send")) abort(); /* Nothing is being recorded. */
        for (int block = 0; block < BLOCKS; block++) {
            double plain = trips(send, receive, TRIPS, 0, 0), watched = trips(MPI_Send, MPI_Recv, TRIPS, 0, 0);
            if (rank == 0) printf("%g %g\n", plain / TRIPS / 2, watched / TRIPS / 2);
        }
    } else {
        trips(MPI_Send, MPI_Recv, 500000, 0, 1);
        long early = resident_kilobytes();
        trips(MPI_Send, MPI_Recv, 4500000, 500000, 1);
        if (rank == 0) printf("%ld %ld\n", early, resident_kilobytes());
    }
    return MPI_Finalize();
}
