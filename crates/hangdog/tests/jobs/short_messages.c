/* Preloaded, it makes every RDMA device one whose messages have at most LIMIT bytes, and which refuses longer ones. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

enum { LIMIT = 50001 };

static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *);
static struct ibv_context *(*real_open_device)(struct ibv_device *);
static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes) {
    int code = real_query_port(context, port, attributes);
    attributes->max_msg_sz = LIMIT;
    return code;
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **bad) {
    for (*bad = first; *bad; *bad = (*bad)->next)
        if ((*bad)->sg_list->length > LIMIT) return EMSGSIZE;
    return real_post_send(pair, first, bad);
}

static struct ibv_context *open_device(struct ibv_device *device) {
    struct ibv_context *context = real_open_device(device);
    if (context) real_post_send = context->ops.post_send, context->ops.post_send = post_send;
    return context;
}

/* hangdog looks functions up in the library itself, so defining them here would not do. */
void *dlsym(void *library, const char *name) {
    void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    void *found = real_dlsym(library, name);
    if (!strcmp(name, "ibv_query_port")) return real_query_port = found, query_port;
    if (!strcmp(name, "ibv_open_device")) return real_open_device = found, open_device;
    return found;
}
