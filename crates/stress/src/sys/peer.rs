//! Who is at the other end of a Unix socket. Safe wrappers reject the pid 0 that another namespace shows as.

use std::os::fd::{AsRawFd, BorrowedFd};

/// No user and no process, if the kernel will not say.
pub fn peer_credentials(socket: BorrowedFd) -> libc::ucred {
    let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `peer`, and both outlive the call.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    peer
}
