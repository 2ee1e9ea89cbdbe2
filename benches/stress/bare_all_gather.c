/* Prints how many unchecked 1 MiB all-gathers a second MPI does, over the given number of seconds.
 * With a second argument, its buffers are in huge pages, as hangdog's are. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { BYTES = 1 << 20, BATCH = 50, HUGE_PAGE = 2 << 20 };

static char *buffer(size_t bytes, int is_huge) {
    size_t whole = (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    char *start = is_huge ? aligned_alloc(HUGE_PAGE, whole) : malloc(bytes);
    if (is_huge) madvise(start, whole, MADV_HUGEPAGE);
    return memset(start, 1, bytes);
}

int main(int argc, char **argv) {
    int rank, ranks, goes_on = 1;
    long calls = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    char *in = buffer(BYTES, argc > 2), *out = buffer(ranks * BYTES, argc > 2);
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
