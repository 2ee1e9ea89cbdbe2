/* An NVML with two GPUs, whose minor numbers are the reverse of their indices. Each figure is read from a file in
 * FOLDER when it is asked for. A missing file means "not supported", and a negative number is an error code. */
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE, TIMEOUT = 10, MOST = 512 };
typedef long *gpu_t;
static long gpus[] = {0, 1}, numbers[MOST];
static int count, is_registered[2];

/* Fills `numbers` and `count`. */
static int load(const char *name, long index) {
    char path[512];
    snprintf(path, sizeof path, FOLDER "/%s%ld", name, index);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    for (count = 0; count < MOST && fscanf(file, "%ld", &numbers[count]) == 1;) count++;
    fclose(file);
    return count && numbers[0] < 0 ? -numbers[0] : SUCCESS;
}
#define LOAD(name, index) do { int error = load(name, index); if (error) return error; } while (0)
#define PRINT(...) (snprintf(text, room, __VA_ARGS__), SUCCESS)

int nvmlInit_v2(void) { return load("init", 0) == NOT_SUPPORTED ? SUCCESS : load("init", 0); }
int nvmlDeviceGetCount_v2(unsigned *to) { *to = 2; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, gpu_t *to) { *to = &gpus[index]; return SUCCESS; }
int nvmlDeviceGetMinorNumber(gpu_t gpu, unsigned *to) { *to = 1 - *gpu; return SUCCESS; }

#ifndef BARE
int nvmlSystemGetDriverVersion(char *text, unsigned room) { return PRINT("570.1"); }
int nvmlDeviceGetUUID(gpu_t gpu, char *text, unsigned room) { return PRINT("GPU-%ld", *gpu); }
int nvmlDeviceGetName(gpu_t gpu, char *text, unsigned room) { return PRINT("Test GPU"); }
int nvmlDeviceGetVbiosVersion(gpu_t gpu, char *text, unsigned room) { return PRINT("96.00"); }
int nvmlDeviceGetClockInfo(gpu_t gpu, int clock, unsigned *to) { *to = clock == 1 ? 1980 : 7; return SUCCESS; }
int nvmlDeviceGetPowerUsage(gpu_t gpu, unsigned *to) { *to = 120400; return SUCCESS; }

int nvmlDeviceGetUtilizationRates(gpu_t gpu, unsigned *to) {
    LOAD("use", *gpu);
    to[0] = numbers[0], to[1] = numbers[1];
    return SUCCESS;
}

/* Under the older of its two names, as is the next. */
int nvmlDeviceGetCurrentClocksThrottleReasons(gpu_t gpu, unsigned long long *to) {
    LOAD("reasons", *gpu);
    *to = numbers[0];
    return SUCCESS;
}

struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
int nvmlDeviceGetComputeRunningProcesses_v2(gpu_t gpu, unsigned *room, struct process *to) {
    LOAD("pids", *gpu);
    if (count > *room) return INSUFFICIENT_SIZE;
    for (*room = 0; *room < count; ++*room) to[*room] = (struct process){numbers[*room], 1 << 20, -1, -1};
    return SUCCESS;
}

/* The file has a pid, its use and its use of memory, for each sample. */
struct sample { unsigned pid; unsigned long long time; unsigned sm, memory, encoder, decoder; };
int nvmlDeviceGetProcessUtilization(gpu_t gpu, struct sample *to, unsigned *room, unsigned long long since) {
    LOAD("samples", *gpu);
    *room = count / 3;
    for (int i = 0; i < count; i += 3) *to++ = (struct sample){numbers[i], since + 1, numbers[i + 1], numbers[i + 2]};
    return count ? SUCCESS : NOT_FOUND;
}

/* The file has the KiB that NVLink sends, and also receives, in each millisecond. */
struct field { uint32_t id, scope; int64_t time, latency; int type, status; uint64_t value; };
int nvmlDeviceGetFieldValues(gpu_t gpu, int wanted, struct field *fields) {
    LOAD("link", *gpu);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (struct field *field = fields; field < fields + wanted; field++) {
        int is_known = (field->id == 138 || field->id == 139) && field->scope == UINT32_MAX;
        field->status = is_known ? SUCCESS : NOT_SUPPORTED;
        field->type = 3;
        field->value = numbers[0] * (now.tv_sec * 1000 + now.tv_nsec / 1000000);
    }
    return SUCCESS;
}

int nvmlEventSetCreate(void **set) { *set = gpus; return SUCCESS; }
int nvmlDeviceRegisterEvents(gpu_t gpu, unsigned long long kinds, void *set) {
    is_registered[*gpu] = kinds == 8 && set == gpus;
    return SUCCESS;
}

/* The file has every Xid so far. */
struct event { gpu_t gpu; unsigned long long kind, data; unsigned gpu_instance, compute_instance; };
int nvmlEventSetWait_v2(void *set, struct event *to, unsigned milliseconds) {
    static int told[2];
    for (int index = 0; index < 2; index++) {
        if (!is_registered[index] || load("xids", index) || told[index] >= count) continue;
        *to = (struct event){&gpus[index], 8, numbers[told[index]++], -1, -1};
        return SUCCESS;
    }
    return TIMEOUT;
}
#endif
