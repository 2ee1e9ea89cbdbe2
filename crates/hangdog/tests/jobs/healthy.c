/* Jobs that look stuck in one way or another, and all end by themselves. */
#include "scenario.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/timerfd.h>

static volatile long flag, sink;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void on_alarm(int signal) { flag = signal; }

static void set_alarm(void) {
    signal(SIGALRM, on_alarm);
    alarm(SECONDS);
}

FN void hashes_in_registers(void) {
    unsigned long hash = 1;
    for (double end = now() + SECONDS; now() < end;)
        for (long i = 0; i < 200000000; i++) hash = hash * 6364136223846793005UL + 1;
    sink = hash;
}

FN void converges_in_floats(void) {
    for (double end = now() + SECONDS; now() < end;) {
        double x = 1;
        while (x > 1e-3) x *= 0.99999997;
        sink = x;
    }
}

FN void scans_zeroes(void) {
    volatile char *zeroes = calloc(1, 1 << 26);
    zeroes[(1 << 26) - 1] = 1;
    for (double end = now() + SECONDS; now() < end;)
        for (volatile char *at = zeroes; !*at;) at++;
}

FN void watches_the_clock(void) {
    for (time_t end = time(NULL) + SECONDS + 1; time(NULL) < end;) {}
}

FN long slot_since(time_t origin) { return (time(NULL) - origin) / (SECONDS + 2); }

FN void waits_for_the_next_slot(void) {
    for (time_t origin = time(NULL); slot_since(origin) == 0;) usleep(50000);
}

FN void polls_a_timer(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = SECONDS + 1}, NULL);
    for (long rings; read(timer, &rings, sizeof rings) < 0;) usleep(20000);
}

FN void yields_until_a_time(void) {
    for (double end = now() + SECONDS; now() < end && !flag;) sched_yield();
}

FN void sleeps_once(void) { sleep(SECONDS); }

FN void sleeps_in_a_row(void) {
    usleep(800000), sink = 1, usleep(800000), sink = 2, usleep(800000), sink = 3, usleep(800000), usleep(800000);
}

FN void paces_itself(void) {
    for (int epoch = 0; epoch < SECONDS * 4; epoch++)
        for (int step = 0; step < 5 && !flag; step++) usleep(50000);
}

FN void paces_its_reading(void) {
    FILE *lines = tmpfile();
    char line[8];
    for (int i = 0; i < SECONDS * 10; i++) fputs("x\n", lines);
    for (rewind(lines); fgets(line, sizeof line, lines);) usleep(100000);
}

FN void ticks_on_a_timer(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = SECONDS}, NULL);
    long ticks;
    sink = read(timer, &ticks, sizeof ticks);
}

/* Fails if being looked at ever makes the call return early. */
FN void waits_in_epoll(void) {
    struct epoll_event event;
    for (int step = 0, set = epoll_create1(0); step < SECONDS * 4; step++)
        if (epoll_wait(set, &event, 1, 250) != 0) exit(1);
}

FN void pauses_for_an_alarm(void) {
    set_alarm();
    pause();
}

FN void counts_until_an_alarm(void) {
    for (set_alarm(); !flag;) sink++;
}

static void *raise_flag_later(void *unused) {
    sleep(SECONDS);
    pthread_mutex_lock(&lock);
    flag = 1;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    return unused;
}

FN void spins_for_a_sleeper(void) {
    for (start(raise_flag_later, 0); !flag;) {}
}

FN void waits_for_a_sleeper(void) {
    pthread_mutex_lock(&lock);
    for (start(raise_flag_later, 0); !flag;) pthread_cond_wait(&changed, &lock);
}

FN void plays_ping_pong(void) {
    int there[2], back[2];
    char ball = 0;
    if (pipe(there) || pipe(back)) exit(2);
    if (fork() == 0) {
        close(there[1]);
        while (read(there[0], &ball, 1) == 1 && write(back[1], &ball, 1) == 1) {}
        _exit(0);
    }
    for (double end = now() + SECONDS; now() < end;) sink = write(there[1], &ball, 1) + read(back[0], &ball, 1);
}

/* Nearly all of the time goes on spinning at a barrier whose flag only ever flips. */
FN void spins_in_lockstep(void) {
    struct { _Atomic int arrived, sense, done; } *barrier = shared_page();
    int rank = fork_ranks(3), sense = 0;
    for (double end = now() + SECONDS; !barrier->done;) {
        sense = !sense;
        if (++barrier->arrived == 3) barrier->arrived = 0, barrier->done = now() > end, barrier->sense = sense;
        while (barrier->sense != sense && !barrier->done) {}
    }
    sink = rank;
}

FN void is_stopped_and_continued(void) {
    pid_t child = fork();
    if (child == 0) raise(SIGSTOP), _exit(0);
    waitpid(child, NULL, WUNTRACED);
    sleep(SECONDS);
    kill(child, SIGCONT);
    wait(NULL);
}

FN void takes_ticks_from_a_child(void) {
    int ticks[2];
    char tick;
    if (pipe(ticks)) exit(2);
    pid_t child = fork();
    while (child == 0) usleep(100000), sink = write(ticks[1], "", 1);
    for (int i = 0; i < SECONDS * 10; i++) sink = read(ticks[0], &tick, 1);
    kill(child, SIGTERM);
}

FN void is_starved(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    if (fork() == 0) for (;;) {}
    setpriority(PRIO_PROCESS, 0, 19);
    for (double end = now() + SECONDS; now() < end;) sink++;
}

static void *take_twice(void *unused) {
    pthread_mutex_lock(&lock), pthread_mutex_lock(&lock);
    return unused;
}

FN void works_beside_a_deadlock(void) {
    start(take_twice, 0);
    paces_itself();
}

FN void counts_in_long_laps(void) {
    for (double end = now() + SECONDS; now() < end;)
        for (sink = 0; sink < 100000; sink++) IDLE(1400);
}

FN void cools_at_a_pace(void) {
    for (volatile double heat = 1.5; (int)heat != 0; heat *= 0.999) usleep(10000);
}

FN void fills_a_pipe(void) {
    static char block[900];
    int ends[2];
    if (pipe2(ends, O_NONBLOCK) == 0)
        while (write(ends[1], block, sizeof block) > 0) usleep(60000);
}

FN void hold(void) { usleep(100000); }
FN void finish(void) { exit(0); }

FN void steps_through_a_table(void) {
    static void (*volatile steps[SECONDS * 10 + 1])(void);
    for (int step = 0; step <= SECONDS * 10; step++) steps[step] = step < SECONDS * 10 ? hold : finish;
    for (void (*volatile *step)(void) = steps;; step++) (*step)();
}

FN static void *print_readings(void *stream) {
    for (;;) { fputs("a reading of the sensor, 32 long", stream); usleep(SECONDS * 1000000 / 128); }
    return NULL;
}

FN static void fills_the_buffer_of_a_stream(void) {
    int ends[2];
    static char buffer[4096];
    if (pipe(ends)) exit(1);
    FILE *stream = fdopen(ends[1], "w");
    setvbuf(stream, buffer, _IOFBF, sizeof buffer);
    fputs("readings", stream);
    start(print_readings, (long)stream);
    _exit(read(ends[0], ends, 1) != 1);
}

int main(int argc, char **argv) {
    (void)argc;
    SCENARIO(waits_for_the_next_slot) SCENARIO(polls_a_timer)
    SCENARIO(hashes_in_registers) SCENARIO(converges_in_floats) SCENARIO(scans_zeroes) SCENARIO(watches_the_clock)
    SCENARIO(yields_until_a_time) SCENARIO(sleeps_once) SCENARIO(sleeps_in_a_row) SCENARIO(paces_itself)
    SCENARIO(paces_its_reading) SCENARIO(ticks_on_a_timer) SCENARIO(waits_in_epoll) SCENARIO(pauses_for_an_alarm)
    SCENARIO(counts_until_an_alarm) SCENARIO(spins_for_a_sleeper) SCENARIO(waits_for_a_sleeper)
    SCENARIO(plays_ping_pong) SCENARIO(spins_in_lockstep) SCENARIO(is_stopped_and_continued)
    SCENARIO(takes_ticks_from_a_child) SCENARIO(is_starved) SCENARIO(works_beside_a_deadlock)
    SCENARIO(counts_in_long_laps)
    SCENARIO(cools_at_a_pace) SCENARIO(fills_a_pipe) SCENARIO(steps_through_a_table)
    SCENARIO(fills_the_buffer_of_a_stream)
    return 2;
}
