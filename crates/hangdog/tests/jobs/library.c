/* A library with a thread that naps for ever and counts its naps, and a program that hangs beside that thread. */
#include "scenario.h"

void start_helper(void);

#ifdef LIBRARY
static volatile long naps;

static void *helper(void *unused) {
    while (naps < 1000000) usleep(20000), naps++;
    return unused;
}

void start_helper(void) { start(helper, 0); }

void wait_in_library(void) { pause(); }
#else
void wait_in_library(void);

int main(void) {
    start_helper();
    wait_in_library();
    return 0;
}
#endif
