/* Another tool on MPI's profiling interface. It counts sends, and says so at the end. */
#include <mpi.h>
#include <stdio.h>

static int sends;

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(data, count, type, to, tag, comm);
}

int MPI_Finalize(void) {
    printf("the profiler saw %d sends\n", sends);
    fflush(stdout);
    return PMPI_Finalize();
}
