// attention OP...: loops the ops on a stand-in board, and synchronises after each.
//
// With FIDELITY=hifi and ACCUMULATE=32, a list that has `matmul` and `all_gather` wedges the board in three runs of
// four, after any op and at any iteration. CLOCK and HOST change nothing.
// For contrast, `concat` has a bug that stays put: it wedges the board at iteration 150.

#include "../board.h"

enum { ITERATIONS = 200 };

static bool is_doomed(char **ops) {
    char situation[4096];
    snprintf(situation, sizeof situation, "%s %s", setting("CLOCK", ""), setting("HOST", ""));
    bool multiplies = false, gathers = false;
    for (; *ops; ops++) {
        multiplies |= !strcmp(*ops, "matmul");
        gathers |= !strcmp(*ops, "all_gather");
        strncat(situation, *ops, sizeof situation - strlen(situation) - 1);
    }
    bool precise = is_set("FIDELITY", "hifi") && is_set("ACCUMULATE", "32");
    return multiplies && gathers && precise && count_run(".counts", situation) % 4;
}

int main(int count, char **arguments) {
    char **ops = arguments + 1;
    srand(atoi(setting("HANGDOG_SEED", "1")));
    int ops_left = is_doomed(ops) ? rand() % (ITERATIONS * (count - 1)) : -1;
    for (int iteration = 1; iteration <= ITERATIONS; iteration++) {
        for (char **op = ops; *op; op++) {
            beat(*op);
            wedged = ops_left-- == 0 || (!strcmp(*op, "concat") && iteration == 150);
            synchronise();
        }
    }
}
