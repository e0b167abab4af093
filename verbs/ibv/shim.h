// What cgo cannot reach: inline functions, macros and unions. Posts and polls take a batch, so that each costs one
// call from Go. Pointers cross as integers, which spares cgo its checks.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

struct shim_send {
	uint64_t id, addr, remote_addr;
	uintptr_t mw, mr;
	uint32_t opcode, signaled, length, lkey, rkey, access;
};

struct shim_receive {
	uint64_t id, addr;
	uint32_t length, lkey;
};

struct shim_async_event {
	uintptr_t object;
	int type;
};

// These return 0 or an errno.
int shim_post_send(struct ibv_qp *qp, const struct shim_send *requests, int count);
int shim_post_receive(struct ibv_qp *qp, const struct shim_receive *requests, int count);
int shim_get_async_event(struct ibv_context *context, struct shim_async_event *event);
int shim_to_error_state(struct ibv_qp *qp);
int shim_dealloc_mw(struct ibv_mw *mw);

// Returns the queue that has an event, which it acknowledges, or 0 if none has.
uintptr_t shim_get_cq_event(struct ibv_comp_channel *channel);
// Returns the number of completions. With arm, 0 means that the queue is empty and armed.
int shim_poll_cq(struct ibv_cq *cq, struct ibv_wc *completions, int room, bool arm);

// Is rdma_get_devices, on the thread of lister.c. Calls must not overlap.
struct ibv_context **shim_get_devices(int *count);

struct ibv_mr *shim_reg_mr(struct ibv_pd *pd, void *addr, size_t length, unsigned access);
struct ibv_mw *shim_alloc_mw(struct ibv_pd *pd);
const struct rdma_conn_param *shim_conn_param(const struct rdma_cm_event *event);
const struct sockaddr *shim_local_addr(struct rdma_cm_id *id);
const struct sockaddr *shim_peer_addr(struct rdma_cm_id *id);
