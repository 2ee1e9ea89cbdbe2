//! What the kernel knows of a TCP connection.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// `struct tcp_info` of `linux/tcp.h` as far as Linux 4.18 has it, in 32-bit words. The C library's ends sooner.
const WORDS: usize = 49;
const LAST_ACK_RECV: usize = 14;
const TOTAL_RETRANS: usize = 25;
/// The low or the high half of a 64-bit count comes first, and the other follows.
const BYTES_ACKED: usize = 30;
const BYTES_RECEIVED: usize = 32;
const DELIVERED: usize = 48;

/// All zero, if the kernel will not say.
pub struct TcpInfo([u32; WORDS]);

impl TcpInfo {
    pub fn of(socket: BorrowedFd) -> Self {
        let mut words = [0; WORDS];
        let mut size = size_of_val(&words) as libc::socklen_t;
        // SAFETY: the kernel writes at most `size` bytes to `words`, and both outlive the call.
        unsafe {
            libc::getsockopt(socket.as_raw_fd(), libc::SOL_TCP, libc::TCP_INFO, words.as_mut_ptr().cast(), &mut size)
        };
        Self(words)
    }

    /// Changes whenever new bytes get across in either direction, in order or not.
    pub fn headway(&self) -> u64 {
        [BYTES_ACKED, BYTES_ACKED + 1, BYTES_RECEIVED, BYTES_RECEIVED + 1, DELIVERED]
            .map(|word| u64::from(self.0[word]))
            .iter()
            .sum()
    }

    pub fn retransmits(&self) -> u64 {
        self.0[TOTAL_RETRANS].into()
    }

    pub fn since_last_acknowledgement(&self) -> Duration {
        Duration::from_millis(self.0[LAST_ACK_RECV].into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs the kernel's headers"]
    fn the_words_are_where_the_kernels_header_has_them() {
        let fields = [
            ("last_ack_recv", LAST_ACK_RECV),
            ("total_retrans", TOTAL_RETRANS),
            ("bytes_acked", BYTES_ACKED),
            ("bytes_received", BYTES_RECEIVED),
            ("delivered", DELIVERED),
        ];
        let claims = fields.map(|(name, word)| (format!("offsetof(struct tcp_info, tcpi_{name})"), 4 * word));
        crate::sys::assert_in_c("linux/tcp.h", claims);
    }
}
