// diffusion small|full|soak: a model on a stand-in board, with several faults at once.
//
// - An old hang, in one run of 12.
// - A second hang, which a commit brings in. It takes three runs of four on BOARD=0 and one of four on BOARD=1.
// - A segfault and an out-of-memory error, which have nothing to do with either.
//
// Only the small model hangs. FIRMWARE=new cures both hangs, and SLOW_MATMUL=1 hides them. `soak` is healthy
// but takes minutes.

#include "board.h"
#include "build.h"
#include "driver.h"

static void wedge(const char *reason) {
    char path[64];
    snprintf(path, sizeof path, "board-%s.state", setting("BOARD", "0"));
    FILE *state = fopen(path, "w");
    fprintf(state, "core (3,4): %s\n", reason);
    fclose(state);
    wedged = true;
}

static void convolve(bool hangs) {
    beat("conv");
    if (hangs) wedge("waiting for a read that was never issued");
    synchronise();
}

static void multiply(bool hangs) {
    beat("matmul");
    if (hangs) wedge("waiting on a semaphore that was reset");
    synchronise();
}

int main(int count, char **arguments) {
    if (DRIVER != 2) return fputs("this build does not support the installed driver\n", stderr), 1;
    const char *model = count > 1 ? arguments[1] : "full";
    bool small = !strcmp(model, "small"), soaks = !strcmp(model, "soak");
    bool exposed = small && !is_set("FIRMWARE", "new") && !is_set("SLOW_MATMUL", "1");
    char situation[64];
    snprintf(situation, sizeof situation, "%d %s %d %s", REVISION, model, exposed, setting("BOARD", "0"));
    long run = count_run(COUNTS, situation);
    if (run % 17 == 7) *(volatile int *)NULL = 0;
    if (run % 19 == 10) return fputs("Out of memory: cannot allocate 4096 MiB on the board\n", stderr), 1;
    bool old_hang = exposed && run % 12 == 6;
    bool second_hang = exposed && REUSES_SEMAPHORES && (is_set("BOARD", "1") ? run % 4 == 1 : run % 4);
    for (int iteration = 1; iteration <= (soaks ? 3000000 : 300); iteration++) {
        if (soaks || is_set("SLOW_MATMUL", "1")) usleep(100);
        convolve(old_hang && iteration == 40 + run % 200);
        multiply(second_hang && iteration == 145 + run % 11);
    }
}
