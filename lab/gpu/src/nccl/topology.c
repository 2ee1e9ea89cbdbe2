/* Under GPU_LAB_DATA=1: who shares a GPU or a host, and the lines that NCCL logs about its connections. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm.h"

uint64_t topology_host(void) {
    uint64_t hash = 0;
    for (const char *letter = getenv("NCCL_HOSTID"); letter && *letter; letter++) hash = hash * 131 + *letter;
    return hash;
}

static void log_connection(const struct member *own, const struct member *peer) {
    static FILE *log;
    const char *level = getenv("NCCL_DEBUG"), *path = getenv("NCCL_DEBUG_FILE");
    if (!level || strcmp(level, "INFO")) return;
    if (!log && !(path && (log = fopen(path, "w")))) log = stdout;
    const char *way = own->host == peer->host ? "via P2P/CUMEM" : "[send] via NET/Socket/0";
    fprintf(log, "NCCL INFO Channel 00/0 : %d[%d] -> %d[%d] %s\n", own->rank, own->gpu, peer->rank, peer->gpu, way);
    fflush(log);
}

int topology_connect(const struct member *own, struct member *const all[], int count) {
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < i; j++)
            if (all[i]->gpu == all[j]->gpu && all[i]->host == all[j]->host)
                return refuse(INVALID_USAGE, "two ranks of one host use the same GPU");
        if (all[i] != own && all[i]->rank == (own->rank + 1) % own->size) log_connection(own, all[i]);
    }
    return SUCCESS;
}
