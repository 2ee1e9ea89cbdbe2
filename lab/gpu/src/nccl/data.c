/* Under GPU_LAB_DATA=1, operations really move their data, and block the host until they have.
 *
 * The lab's copies are made when they are queued, so a collective has to be too. Each message is a file in the lab's
 * own /dev, which goes with its mount namespace.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm.h"

enum { I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16, E4M3, E5M2 };

bool data_is_moved(void) {
    const char *setting = getenv("GPU_LAB_DATA");
    return setting && !strcmp(setting, "1");
}

static _Noreturn void fail(const char *what) {
    fprintf(stderr, "gpu-lab: %s\n", what);
    abort();
}

static void name_message(char path[96], const struct comm *comm, int lane, int from, int to, uint64_t number) {
    snprintf(path, 96, "/dev/nccl-%lx-%d-%d-%d-%lu", comm->member->comm, lane, from, to, number);
}

void data_post(struct comm *comm, int lane, int peer, const void *bytes, size_t size) {
    char path[96], draft[100];
    name_message(path, comm, lane, comm->member->rank, peer, ++comm->posted[lane][peer]);
    snprintf(draft, sizeof draft, "%s~", path);
    FILE *file = fopen(draft, "w");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) || rename(draft, path)) fail("cannot send");
}

void data_take(struct comm *comm, int lane, int peer, void *bytes, size_t size) {
    char path[96];
    name_message(path, comm, lane, peer, comm->member->rank, ++comm->taken[lane][peer]);
    FILE *file;
    while (!(file = fopen(path, "r"))) usleep(100);
    if (fread(bytes, 1, size, file) != size || fgetc(file) != EOF) fail("the ranks disagree about a size");
    fclose(file);
    unlink(path);
}

/* Floats of up to 16 bits. Infinities and NaNs are taken for large numbers. */
struct format {
    int bits, mantissa, bias;
};

static double widen(struct format f, unsigned code) {
    int magnitude = code & ((1 << (f.bits - 1)) - 1), exponent = magnitude >> f.mantissa;
    int digits = magnitude % (1 << f.mantissa) + (exponent ? 1 << f.mantissa : 0);
    return ldexp(code >> (f.bits - 1) ? -digits : digits, (exponent ? exponent : 1) - f.bias - f.mantissa);
}

static unsigned narrow(struct format f, double value) {
    int exponent = value ? ilogb(value) + f.bias : 1;
    if (exponent < 1) exponent = 1;
    unsigned digits = ldexp(fabs(value), f.bias + f.mantissa - exponent) + 0.5;
    return (value < 0) << (f.bits - 1) | (((exponent - 1) << f.mantissa) + digits);
}

#define ADD(type) ((type *)sum)[i] += ((const type *)term)[i]
#define ADD_NARROW(type, ...)                                                                    \
    ((type *)sum)[i] = narrow((struct format){__VA_ARGS__},                                      \
                              widen((struct format){__VA_ARGS__}, ((type *)sum)[i]) +            \
                                  widen((struct format){__VA_ARGS__}, ((const type *)term)[i]))

static void add(void *sum, const void *term, size_t count, int type) {
    for (size_t i = 0; i < count; i++) switch (type) {
        case I8: case U8: ADD(uint8_t); break;
        case I32: case U32: ADD(uint32_t); break;
        case I64: case U64: ADD(uint64_t); break;
        case F32: ADD(float); break;
        case F64: ADD(double); break;
        case F16: ADD_NARROW(uint16_t, 16, 10, 15); break;
        case BF16: ADD_NARROW(uint16_t, 16, 7, 127); break;
        case E4M3: ADD_NARROW(uint8_t, 8, 3, 7); break;
        default: ADD_NARROW(uint8_t, 8, 2, 15);
        }
}

void data_exchange(struct comm *comm, const struct meeting *what, const char *in, char *out, size_t count) {
    int function = what->function, ranks = comm->member->size, own = comm->member->rank, root = what->from;
    bool sums = function == ALL_REDUCE || function == REDUCE_SCATTER || function == REDUCE;
    bool scatters = function == REDUCE_SCATTER || function == ALL_TO_ALL;
    bool only_root_takes = function == REDUCE || function == GATHER;
    size_t size = what->bytes;
    if (sums && what->reduction) fail("the only reduction that moves data is the sum");
    for (int peer = 0; peer < ranks; peer++)
        if ((function != BROADCAST || own == root) && (!only_root_takes || peer == root))
            data_post(comm, COLLECTIVE_LANE, peer, scatters ? in + peer * size : in, size);
    if (only_root_takes && own != root) return;
    if (function == BROADCAST) return data_take(comm, COLLECTIVE_LANE, root, out, size);
    char *term = malloc(size + 1);
    if (!term) fail("out of memory");
    for (int peer = 0; peer < ranks; peer++) {
        data_take(comm, COLLECTIVE_LANE, peer, !sums ? out + peer * size : peer ? term : out, size);
        if (sums && peer) add(out, term, count, what->type);
    }
    free(term);
}
