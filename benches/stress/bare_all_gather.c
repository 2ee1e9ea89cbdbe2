/* Prints how many unchecked 1 MiB all-gathers a second MPI does, over the given number of seconds. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 1 << 20, BATCH = 50 };

int main(int argc, char **argv) {
    int rank, ranks, goes_on = 1;
    long calls = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    char *in = memset(malloc(BYTES), 1, BYTES), *out = memset(malloc(ranks * BYTES), 2, ranks * BYTES);
    double start = MPI_Wtime();
    for (; goes_on; calls += BATCH) {
        for (int call = 0; call < BATCH; call++)
            MPI_Allgather(in, BYTES / 4, MPI_FLOAT, out, BYTES / 4, MPI_FLOAT, MPI_COMM_WORLD);
        goes_on = MPI_Wtime() - start < atof(argv[1]);
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("%f\n", calls / (MPI_Wtime() - start));
    return MPI_Finalize();
}
