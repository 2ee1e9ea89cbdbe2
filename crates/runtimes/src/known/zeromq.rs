//! ZeroMQ, whose own threads reconnect and send heartbeats.

use super::table::*;

pub const ZEROMQ: Runtime = Runtime {
    name: "ZeroMQ",
    libraries: &["libzmq"],
    awaited: &[
        ("a ZeroMQ message", Native(&["zmq_recv", "zmq_msg_recv", "zmq_poll"])),
        ("a ZeroMQ peer that can take its message", Native(&["zmq_send", "zmq_msg_send"])),
        ("ZeroMQ's sockets to be closed, and their unsent messages to leave", Native(&["zmq_ctx_term"])),
    ],
    ticking_threads: &["ZMQbg/*"],
    ..Runtime::NONE
};
