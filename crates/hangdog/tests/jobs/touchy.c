/* Programs that pass under any schedule, but would notice a signal or a stop. */
#include "scenario.h"
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

FN static void require(int holds, const char *what) {
    if (!holds) { perror(what); exit(1); }
}

static void on_continue(int signal) { _exit(signal); }

static void sees_no_stop(void) {
    signal(SIGCONT, on_continue);
    for (int child = 0; child < 2; child++)
        if (fork() == 0) {
            for (int step = 0; step < 20; step++) require(usleep(1000) == 0, "usleep");
            exit(0);
        }
    for (int status; waitpid(-1, &status, WUNTRACED | WCONTINUED) > 0;) require(status == 0, "a child's status");
}

static void sees_no_eintr(void) {
    int ends[2], poller = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    struct timeval hour = {3600};
    struct timespec moment = {0, 5000000};
    sigset_t none;
    char byte;
    sigemptyset(&none);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &hour, sizeof hour);
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event);
    /* Its end sends a SIGCHLD, which is ignored. */
    if (fork() == 0) { usleep(3000); exit(0); }
    require(epoll_wait(poller, &event, 1, 20) == 0, "epoll_wait");
    require(sigtimedwait(&none, NULL, &moment) == -1 && errno == EAGAIN, "sigtimedwait");
    int rank = fork_ranks(2);
    for (int step = 0; step < 10; step++) {
        if (rank == 0) require(usleep(1000) == 0 && write(ends[1], "x", 1) == 1, "write");
        else require((step % 2 || epoll_wait(poller, &event, 1, -1) == 1) && read(ends[0], &byte, 1) == 1, "read");
    }
}

static void writes_whole(void) {
    static char block[1 << 18];
    int ends[2];
    require(!pipe(ends), "pipe");
    if (fork_ranks(2) == 0) require(write(ends[1], block, sizeof block) == sizeof block, "a short write");
    else for (long left = sizeof block; left > 0; left -= read(ends[0], block, 1 << 14)) usleep(1000);
}

static void sends_whole(void) {
    static char block[1 << 19];
    int ends[2], file = fileno(tmpfile());
    struct timeval hour = {3600};
    require(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && write(file, block, sizeof block) > 0, "setting up");
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &hour, sizeof hour);
    pid_t sender = getpid();
    if (fork() == 0) {
        /* Untraced, a signal that is ignored wakes nobody. */
        for (long left = 2 * sizeof block; left > 0; left -= read(ends[1], block, 1 << 16)) { kill(sender, SIGWINCH); usleep(1000); }
        return;
    }
    require(sendfile(ends[0], file, &(off_t){0}, sizeof block) == sizeof block, "a short sendfile");
    require(write(ends[0], block, sizeof block) == sizeof block, "a short send");
    wait(NULL);
}

static void sees_no_trap(void) {
    sigset_t trap, now;
    sigemptyset(&trap);
    sigaddset(&trap, SIGTRAP);
    for (int step = 0; step < 30; step++) {
        sigprocmask(step % 2 ? SIG_BLOCK : SIG_UNBLOCK, &trap, NULL);
        usleep(500);
#ifdef __x86_64__
        require(!(__builtin_ia32_readeflags_u64() & 0x100), "the trap flag is set");
#endif
        sigprocmask(SIG_BLOCK, NULL, &now);
        require(sigismember(&now, SIGTRAP) == step % 2, "the mask has changed");
    }
}

static void reads_whole(void) {
    static char block[1 << 23];
    int zero = open("/dev/zero", O_RDONLY);
    for (int step = 0; step < 8; step++) require(read(zero, block, sizeof block) == sizeof block, "a short read");
}

static volatile sig_atomic_t signals;
static void count(int signal) { (void)signal; signals++; }

static void loses_no_signal(void) {
    signal(SIGRTMIN, count);
    pid_t parent = getpid();
    if (fork() == 0) {
        for (int sent = 0; sent < 40; sent++) { kill(parent, SIGRTMIN); usleep(300); }
        exit(0);
    }
    wait(NULL);
    require(signals == 40, "a signal was lost");
}

static void *nap(void *unused) { usleep(500); return unused; }

static void starts_many(void) {
    for (int round = 0; round < 4; round++) {
        pthread_t threads[] = {start(nap, 0), start(nap, 0)};
        require(system("true | true") == 0, "system");
        pthread_join(threads[0], NULL);
        pthread_join(threads[1], NULL);
    }
}

/* Correct but for a limit on its patience. */
static void impatient(void) {
    int ends[2];
    char byte;
    require(!pipe(ends), "pipe");
    int rank = fork_ranks(2);
    for (int step = 0; step < 20; step++) {
        struct pollfd answer = {ends[0], POLLIN};
        if (rank == 0) require(usleep(5000) == 0 && write(ends[1], "x", 1) == 1, "write");
        else require(poll(&answer, 1, 1000) == 1 && read(ends[0], &byte, 1) == 1, "timed out waiting for rank 0");
    }
}

int main(int argc, char **argv) {
    (void)argc;
    SCENARIO(sees_no_stop) SCENARIO(sees_no_eintr) SCENARIO(writes_whole) SCENARIO(loses_no_signal)
    SCENARIO(reads_whole) SCENARIO(starts_many) SCENARIO(sends_whole) SCENARIO(sees_no_trap) SCENARIO(impatient)
    return 2;
}
