//! NCCL, and AMD's RCCL, which has the same functions. Their threads have no names unless asked to.

use super::table::*;

pub const NCCL: Runtime = Runtime {
    name: "NCCL",
    libraries: &["libnccl", "libnccl-*", "librccl", "librccl-*"],
    frames: &[
        (WaitsForPeers, Symbols(&["ncclCommInit*", "ncclCommSplit", "ncclCommDestroy", "ncclCommFinalize"])),
        (WaitsForPeers, Symbols(&["ncclGroupEnd*"])),
        (WaitsForDevice, Native(&["waitWorkFifoAvailable"])),
        // The proxy polls the network on a whole core for as long as a peer is missing.
        (Helper, Symbols(&["ncclProxyProgress", "ncclProxyService", "ncclProxyServiceUDS", "ncclIbAsyncThreadMain"])),
        (Helper, Symbols(&["rasThreadMain"])),
        (KeepsAlive, Symbols(&["rasThreadMain"])),
    ],
    variables: &["NCCL_*", "RCCL_*"],
    ..Runtime::NONE
};
