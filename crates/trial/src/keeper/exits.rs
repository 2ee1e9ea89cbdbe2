//! Learns how a process ended although its own parent reaps it.
//!
//! The kernel's process connector tells of every fork, exec and exit, but only in the initial namespaces and, before
//! Linux 6.6, only to root. Failing that a pidfd gives the moment, and the zombie or Linux 6.15 gives the status.

use hangdog_model::{Exit, Pid};
use hangdog_sys::proc;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use std::os::fd::{AsRawFd, OwnedFd};

/// After the netlink and connector headers.
const EVENT_OFFSET: usize = 16 + 20;

pub enum Happening {
    Fork { parent: Pid, child: Pid },
    Exec(Pid),
    Exit(Pid, Exit),
}

pub struct Connector(pub OwnedFd);

impl Connector {
    pub fn open() -> Option<Connector> {
        if *proc::OLD_KERNEL {
            return None;
        }
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::CONNECTOR))
                .ok()?;
        rustix::net::bind(&socket, &netlink::SocketAddrNetlink::new(0, libc::CN_IDX_PROC)).ok()?;
        let _ = rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20);
        let header = [EVENT_OFFSET as u32 + 4, libc::NLMSG_DONE as u32, 0, 0];
        let words =
            header.into_iter().chain([libc::CN_IDX_PROC, libc::CN_VAL_PROC, 0, 0, 4, libc::PROC_CN_MCAST_LISTEN]);
        rustix::net::send(&socket, &words.flat_map(u32::to_ne_bytes).collect::<Vec<u8>>(), SendFlags::empty()).ok()?;
        // The answer comes at once. In another namespace none does, and events would carry foreign pids.
        let connector = Connector(socket);
        let answer =
            std::iter::from_fn(|| connector.receive()).take(1000).find(|event| event[0] == libc::PROC_EVENT_NONE)?;
        (answer[4] == 0 && is_in_first_pid_namespace()).then_some(connector)
    }

    /// The words of a `proc_event`: its kind, a core, two of time, and then what depends on the kind.
    fn receive(&self) -> Option<[u32; 8]> {
        let mut message = [0; 128];
        // Events that overflowed are made up for by the next scan.
        while let Err(error) = rustix::net::recv(&self.0, &mut message, RecvFlags::empty()) {
            (error == rustix::io::Errno::NOBUFS).then_some(())?;
        }
        let words = message[EVENT_OFFSET..].as_chunks().0;
        Some(std::array::from_fn(|index| u32::from_ne_bytes(words[index])))
    }

    /// Of processes on the whole machine, threads aside, each with its reading of the monotonic clock.
    pub fn happenings(&self) -> impl Iterator<Item = (Happening, f64)> {
        let happening = |[kind, _, time_low, time_high, a, b, c, d]: [u32; 8]| {
            let happening = match kind {
                libc::PROC_EVENT_FORK if c == d => Some(Happening::Fork { parent: b as Pid, child: d as Pid }),
                libc::PROC_EVENT_EXEC => Some(Happening::Exec(b as Pid)),
                libc::PROC_EVENT_EXIT if a == b => Some(Happening::Exit(b as Pid, Exit::from_wait_status(c as i32))),
                _ => None,
            };
            Some((happening?, (u64::from(time_high) << 32 | u64::from(time_low)) as f64 / 1e9))
        };
        std::iter::from_fn(|| self.receive()).take(20_000).filter_map(happening)
    }
}

fn is_in_first_pid_namespace() -> bool {
    const FIRST_NAMESPACE_INODE: u64 = 0xEFFF_FFFC;
    rustix::fs::stat("/proc/self/ns/pid").is_ok_and(|namespace| namespace.st_ino == FIRST_NAMESPACE_INODE)
}

pub fn open_pidfd(pid: Pid) -> Option<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid).filter(|_| !*proc::OLD_KERNEL)?;
    rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok()
}

/// For a process that has ended.
#[allow(unsafe_code)]
pub fn status_of(pid: Pid, pidfd: Option<&OwnedFd>) -> Option<Exit> {
    let of_zombie = proc::stat(pid).filter(proc::is_zombie).and_then(|stat| stat.exit_code);
    let of_reaped = || {
        // `struct pidfd_info`: a mask of what is wanted and given, ..., and last the status.
        const GET_INFO: u32 = 0xC040_FF0B;
        const INFO_EXIT: u32 = 1 << 3;
        let mut info = [0u32; 16];
        info[0] = INFO_EXIT;
        // SAFETY: the request says that it writes 64 bytes, which is the size of `info`.
        let result = unsafe { libc::ioctl(pidfd?.as_raw_fd(), GET_INFO as _, info.as_mut_ptr()) };
        (result == 0 && info[0] & INFO_EXIT != 0).then_some(info[15] as i32)
    };
    of_zombie.or_else(of_reaped).map(Exit::from_wait_status)
}
