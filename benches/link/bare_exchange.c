/* Two processes trade unchecked bytes over loopback TCP. Prints the median microseconds of a 20 KiB exchange, and
   the GiB/s in each direction of a 160 MiB one. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ROW = 5120 * 4, EXCHANGES = 8000, BULK = 8192 * ROW, BULK_ROUNDS = 8 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* In huge pages and touched, as hangdog's are. */
static char *buffer(void) {
    char *bytes = mmap(NULL, BULK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) err(1, "mmap");
    madvise(bytes, BULK, MADV_HUGEPAGE);
    return memset(bytes, 1, BULK);
}

static void write_then_read(int peer, const char *out, char *in, ssize_t bytes) {
    if (send(peer, out, bytes, 0) != bytes || recv(peer, in, bytes, MSG_WAITALL) != bytes) err(1, "exchange");
}

static void both_ways_at_once(int peer, const char *out, char *in) {
    for (ssize_t sent = 0, received = 0, moved; sent < BULK || received < BULK;) {
        struct pollfd wanted = {peer, (sent < BULK ? POLLOUT : 0) | (received < BULK ? POLLIN : 0), 0};
        poll(&wanted, 1, -1);
        if (wanted.revents & (POLLERR | POLLHUP)) errx(1, "the peer is gone");
        if (wanted.revents & POLLOUT && (moved = send(peer, out + sent, BULK - sent, MSG_DONTWAIT)) > 0) sent += moved;
        if (wanted.revents & POLLIN) {
            if ((moved = recv(peer, in + received, BULK - received, 0)) <= 0) errx(1, "the peer is gone");
            received += moved;
        }
    }
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), caller = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, length) || listen(listener, 1) ||
        getsockname(listener, (void *)&address, &length) || connect(caller, (void *)&address, length))
        err(1, "connect");
    int callee = accept(listener, NULL, NULL), is_parent = fork() != 0, peer = is_parent ? callee : caller;
    close(is_parent ? caller : callee);
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    char *out = buffer(), *in = buffer();

    static double times[EXCHANGES];
    for (int exchange = 0; exchange < EXCHANGES; exchange++) {
        double start = now();
        write_then_read(peer, out, in, ROW);
        times[exchange] = now() - start;
    }
    qsort(times, EXCHANGES, sizeof *times, ascending);
    double start = now();
    for (int round = 0; round < BULK_ROUNDS; round++) both_ways_at_once(peer, out, in);
    double rate = (double)BULK_ROUNDS * BULK / (1 << 30) / (now() - start);
    if (is_parent && wait(NULL) > 0) printf("%f %f\n", times[EXCHANGES / 2] * 1e6, rate);
}
