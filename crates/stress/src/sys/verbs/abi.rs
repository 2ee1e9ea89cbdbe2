//! The structs and constants of `infiniband/verbs.h` that are used. A test compares every one with the header.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

/// Fields that start with `_` stand for those that are not used. `= "..."` gives a field's path in C, if it differs.
/// A struct that only the library allocates is a `prefix`: it may end early.
macro_rules! structs {
    ($($extent:ident $name:ident { $($field:ident $(= $path:literal)?: $type:ty,)+ })+) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name {
                $(pub $field: $type,)+
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is a number, a raw pointer, an optional function, or made of those.
                    unsafe { std::mem::zeroed() }
                }
            }
        )+

        #[cfg(test)]
        fn layout_claims() -> Vec<(String, usize)> {
            let mut claims = Vec::new();
            $(
                let name = stringify!($name);
                if stringify!($extent) == "whole" {
                    claims.push((format!("sizeof(struct {name})"), size_of::<$name>()));
                }
                $(
                    let path = [$($path,)? stringify!($field)][0];
                    if !path.starts_with('_') {
                        claims.push((format!("offsetof(struct {name}, {path})"), std::mem::offset_of!($name, $field)));
                        claims.push((format!("sizeof(((struct {name} *)0)->{path})"), size_of::<$type>()));
                    }
                )+
            )+
            claims
        }
    };
}

macro_rules! constants {
    ($($name:ident = $value:expr,)+) => {
        $(pub const $name: u32 = $value;)+

        #[cfg(test)]
        fn constant_claims() -> Vec<(String, usize)> {
            vec![$((stringify!($name).to_owned(), $name as usize)),+]
        }
    };
}

type Post<Request> = Option<unsafe extern "C" fn(*mut ibv_qp, *mut Request, *mut *mut Request) -> c_int>;

structs! {
    prefix ibv_device {
        _ops: [usize; 2],
        _node_type: u32,
        transport_type: u32,
        name: [c_char; 64],
    }
    // These four functions are inline in the header, and so are not in the library by name.
    prefix ibv_context {
        _device_and_earlier_ops: [usize; 12],
        poll_cq = "ops.poll_cq": Option<unsafe extern "C" fn(*mut c_void, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq = "ops.req_notify_cq": Option<unsafe extern "C" fn(*mut c_void, c_int) -> c_int>,
        _other_ops: [usize; 12],
        post_send = "ops.post_send": Post<ibv_send_wr>,
        post_recv = "ops.post_recv": Post<ibv_recv_wr>,
    }
    prefix ibv_mr {
        _context_to_length: [usize; 4],
        _handle: u32,
        lkey: u32,
        rkey: u32,
    }
    prefix ibv_comp_channel {
        _context: usize,
        fd: c_int,
    }
    prefix ibv_qp {
        _context_to_srq: [usize; 6],
        _handle: u32,
        qp_num: u32,
    }
    // Later versions of the header add to it, but the function that is called fills no more than this.
    prefix ibv_port_attr {
        state: u32,
        _max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        _port_cap_flags: u32,
        max_msg_sz: u32,
        _counters_and_pkeys: [u16; 5],
        lid: u16,
        _sm_lid_to_phys_state: [u8; 10],
        link_layer: u8,
        flags: u8,
        _room: [u8; 80],
    }
    whole ibv_qp_init_attr {
        _qp_context: usize,
        send_cq: *mut c_void,
        recv_cq: *mut c_void,
        _srq: usize,
        max_send_wr = "cap.max_send_wr": u32,
        max_recv_wr = "cap.max_recv_wr": u32,
        max_send_sge = "cap.max_send_sge": u32,
        max_recv_sge = "cap.max_recv_sge": u32,
        _max_inline_data: u32,
        qp_type: u32,
        _sq_sig_all: c_int,
    }
    whole ibv_ah_attr {
        _alignment: [u64; 0],
        dgid = "grh.dgid": [u8; 16],
        _flow_label: u32,
        sgid_index = "grh.sgid_index": u8,
        hop_limit = "grh.hop_limit": u8,
        traffic_class = "grh.traffic_class": u8,
        _padding: u8,
        dlid: u16,
        sl: u8,
        _src_path_bits_and_static_rate: [u8; 2],
        is_global: u8,
        port_num: u8,
    }
    whole ibv_qp_attr {
        qp_state: u32,
        _cur_qp_state: u32,
        path_mtu: u32,
        _path_mig_state_and_qkey: [u32; 2],
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        _cap: [u32; 5],
        ah_attr: ibv_ah_attr,
        _alt_ah_attr: ibv_ah_attr,
        _pkey_index_to_sq_draining: [u16; 3],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _alt_port_num_and_timeout: [u8; 2],
        _rate_limit: u32,
    }
    whole ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }
    whole ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        _imm_data: u32,
        remote_addr = "wr.rdma.remote_addr": u64,
        rkey = "wr.rdma.rkey": u32,
        _other_unions: [u32; 19],
    }
    whole ibv_recv_wr {
        wr_id: u64,
        _next: usize,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
    }
    whole ibv_wc {
        wr_id: u64,
        status: u32,
        _opcode_and_vendor_err: [u32; 2],
        byte_len: u32,
        _imm_data_to_dlid_path_bits: [u32; 6],
    }
}

constants! {
    IBV_TRANSPORT_IB = 0,
    IBV_PORT_INIT = 2,
    IBV_PORT_ARMED = 3,
    IBV_PORT_ACTIVE = 4,
    IBV_LINK_LAYER_ETHERNET = 2,
    IBV_ACCESS_LOCAL_WRITE = 1,
    IBV_ACCESS_REMOTE_WRITE = 2,
    IBV_ACCESS_RELAXED_ORDERING = 1 << 20,
    IBV_QPF_GRH_REQUIRED = 1,
    IBV_QPT_RC = 2,
    IBV_QPS_INIT = 1,
    IBV_QPS_RTR = 2,
    IBV_QPS_RTS = 3,
    IBV_QP_STATE = 1 << 0,
    IBV_QP_ACCESS_FLAGS = 1 << 3,
    IBV_QP_PKEY_INDEX = 1 << 4,
    IBV_QP_PORT = 1 << 5,
    IBV_QP_AV = 1 << 7,
    IBV_QP_PATH_MTU = 1 << 8,
    IBV_QP_TIMEOUT = 1 << 9,
    IBV_QP_RETRY_CNT = 1 << 10,
    IBV_QP_RNR_RETRY = 1 << 11,
    IBV_QP_RQ_PSN = 1 << 12,
    IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
    IBV_QP_MIN_RNR_TIMER = 1 << 15,
    IBV_QP_SQ_PSN = 1 << 16,
    IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
    IBV_QP_DEST_QPN = 1 << 20,
    IBV_WR_RDMA_WRITE = 0,
    IBV_WR_SEND = 2,
    IBV_SEND_SIGNALED = 2,
    IBV_WC_SUCCESS = 0,
    IBV_WC_RETRY_EXC_ERR = 12,
}

#[cfg(test)]
mod tests {
    #[test]
    #[ignore = "needs the headers of libibverbs"]
    fn every_layout_and_constant_agrees_with_the_c_header() {
        crate::sys::assert_in_c("infiniband/verbs.h", [super::layout_claims(), super::constant_claims()].concat());
    }
}
