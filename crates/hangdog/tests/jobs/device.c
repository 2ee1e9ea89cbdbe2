// Two ranks that run each op in their arguments and exchange a byte after it.
// At op $HANG_AT_OP rank 1 stops, as on a wedged device, and rank 0 waits for it for ever.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int main(int argc, char **argv) {
    int link[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, link)) return 2;
    int rank = fork() == 0;
    for (int op = 0; op < argc - 1; op++) {
        char byte = 0;
        if (rank == 0) dprintf(1, "op %d %s\n", op, argv[op + 1]);
        usleep(1000 * setting("OP_MILLISECONDS", 0));
        if (rank == 1 && op == setting("HANG_AT_OP", -1)) raise(SIGSTOP);
        if (write(link[rank], &byte, 1) != 1 || read(link[rank], &byte, 1) != 1) return 2;
    }
    if (rank == 0) wait(NULL);
    return 0;
}
