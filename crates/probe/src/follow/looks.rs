//! Which system calls only look at the world outside a process, and what they saw there.

// libc spells its system call numbers in mixed case.
#![allow(non_upper_case_globals)]

use crate::digest;
use crate::memory::Memory;
use crate::waits::stopped_call::StoppedCall;
use hangdog_sys::proc;
use libc::*;

const MOST_BYTES_COMPARED: i64 = 1 << 20;
const PATH_BYTES: usize = 4096;

pub enum Effect {
    /// It waits, or concerns only the process itself.
    None,
    /// It asks something about a file. Both are digests.
    Looks { question: u64, answer: u64 },
    /// It reads nothing from this kind of descriptor, since the other end is closed.
    FindsClosed(&'static str),
    /// It tries to connect to this address, and has not been answered yet.
    Connects(String),
    /// It learns that a connection was refused. The address is given if this is the call that tried it.
    IsRefused(Option<String>),
    /// It writes to this descriptor.
    Writes(u64),
    /// It changes something, takes something that has arrived, or is not known.
    Acts,
}

pub fn is_wait(call: &StoppedCall) -> bool {
    let waits = ["nanosleep", "clock_nanosleep", "restart_syscall", "poll", "ppoll", "select", "pselect6"];
    let is_futex_wait =
        call.number == SYS_futex && [FUTEX_WAIT, FUTEX_WAIT_BITSET].contains(&(call.arguments[1] as i32 & 0x7f));
    is_futex_wait
        || call.name().is_some_and(|name| waits.contains(&name) || name.starts_with("epoll_") && name.contains("wait"))
}

/// For a call that has just returned, with the arguments that it was made with.
pub fn effect(call: &StoppedCall, memory: &Memory) -> Effect {
    let ([first, second, third, _, fifth, _], result) = (call.arguments, call.result);
    let path =
        |address| memory.read(address, PATH_BYTES).into_iter().take_while(|&byte| byte != 0).collect::<Vec<u8>>();
    let file = || std::fs::read_link(format!("/proc/{}/fd/{}", memory.live_tid, first as i32)).unwrap_or_default();
    let filled = |address, length: i64| if result < 0 { Vec::new() } else { memory.read(address, length as usize) };
    let looks = |subject: u64, seen: Vec<u8>| Effect::Looks {
        question: digest((call.number, subject)),
        answer: digest((result.min(0), seen)),
    };
    // A file's number, mode, size and time of change. Its time of access changes with the looking.
    let status = |address: u64| [filled(address + 8, 24), filled(address + 48, 8), filled(address + 88, 16)].concat();
    match call.name().unwrap_or_default() {
        _ if is_wait(call) || call.will_restart() => Effect::None,
        "futex" | "sched_yield" | "mmap" | "munmap" | "mremap" | "mprotect" | "madvise" | "brk" => Effect::None,
        "rt_sigaction" | "rt_sigprocmask" | "rt_sigreturn" | "getpid" | "getppid" | "gettid" | "getcwd" => Effect::None,
        "getuid" | "geteuid" | "getgid" | "getegid" | "uname" | "close" | "fcntl" => Effect::None,
        "lseek" => looks(digest(file()), result.to_ne_bytes().into()),
        "clock_gettime" | "gettimeofday" | "time" | "getrusage" | "sched_getaffinity" => Effect::None,
        "flock" => looks(0, Vec::new()),
        "getsockopt" if third == SO_ERROR as u64 && memory.read_i32(call.arguments[3]) == Some(ECONNREFUSED) => {
            Effect::IsRefused(None)
        }
        "socket" | "getsockopt" | "setsockopt" | "getsockname" | "getpeername" => Effect::None,
        "epoll_create1" | "epoll_ctl" => Effect::None,
        // Python asks these of each file that it opens.
        "ioctl" if [TCGETS, TCGETS2, FIOCLEX, FIONBIO].contains(&(second as _)) => Effect::None,
        "write" | "writev" => Effect::Writes(first),
        "kill" if second == 0 => Effect::None,
        "wait4" | "waitid" if result <= 0 => Effect::None,
        "recvfrom" | "recvmsg" if result == 0 => Effect::FindsClosed("a socket"),
        "read" if result == 0 && file().as_os_str().as_encoded_bytes().starts_with(b"pipe:") => {
            Effect::FindsClosed("a pipe")
        }
        "read" if file().as_os_str() == "anon_inode:[timerfd]" => Effect::Acts,
        "read" if result == 0 && position_in_file(memory, first).is_some() => {
            looks(digest((file(), "end")), Vec::new())
        }
        "read" | "readv" | "recvfrom" | "recvmsg" | "accept" | "accept4" if result <= 0 => Effect::None,
        "connect" if result < 0 => match address(&memory.read(second, third.min(128) as usize)) {
            peer if result == -i64::from(ECONNREFUSED) => Effect::IsRefused(peer),
            peer => peer.map_or(Effect::None, Effect::Connects),
        },
        "mkdir" | "mkdirat" | "link" | "linkat" | "symlink" | "symlinkat" if result < 0 => looks(0, Vec::new()),
        "open" | "access" | "readlink" => looks(digest(path(first)), Vec::new()),
        "openat" | "faccessat" | "faccessat2" | "readlinkat" => looks(digest(path(second)), Vec::new()),
        "stat" | "lstat" => looks(digest(path(first)), status(second)),
        "fstat" => looks(digest(file()), status(second)),
        "newfstatat" | "fstatat" => looks(digest((file(), path(second))), status(third)),
        "statx" => looks(digest((file(), path(second))), [filled(fifth + 28, 20), filled(fifth + 112, 16)].concat()),
        "getdents64" => looks(digest(file()), names_in_folder(&filled(second, result))),
        "read" | "pread64" if result <= MOST_BYTES_COMPARED => match position_in_file(memory, first) {
            Some(position) => looks(digest(file()), [filled(second, result), position.to_ne_bytes().into()].concat()),
            None => Effect::Acts,
        },
        _ => Effect::Acts,
    }
}

/// A `sockaddr` in words.
fn address(bytes: &[u8]) -> Option<String> {
    let (&[low, high], rest) = bytes.split_first_chunk()?;
    let host: std::net::IpAddr = match i32::from(u16::from_ne_bytes([low, high])) {
        AF_INET => (*rest.get(2..)?.first_chunk::<4>()?).into(),
        AF_INET6 => (*rest.get(6..)?.first_chunk::<16>()?).into(),
        AF_UNIX => return Some(String::from_utf8_lossy(rest).trim_matches('\0').to_owned()),
        _ => return None,
    };
    Some(std::net::SocketAddr::new(host, u16::from_be_bytes(*rest.first_chunk()?)).to_string())
}

/// A descriptor's position in its file. A pipe, a socket or a device, where reading takes something away, has none.
fn position_in_file(memory: &Memory, descriptor: u64) -> Option<u64> {
    let (tid, descriptor) = (memory.live_tid, descriptor as i32);
    std::fs::metadata(format!("/proc/{tid}/fd/{descriptor}")).ok().filter(std::fs::Metadata::is_file)?;
    proc::number(&proc::read_text(format!("/proc/{tid}/fdinfo/{descriptor}"))?, "pos")
}

/// The names in what `getdents64` has given, without the stale bytes that pad each entry.
fn names_in_folder(mut entries: &[u8]) -> Vec<u8> {
    let mut names = Vec::new();
    while let Some(&[low, high]) = entries.get(16..18) {
        let Some((entry, rest)) = entries.split_at_checked(usize::from(u16::from_ne_bytes([low, high])).max(19)) else {
            break;
        };
        names.extend(entry[19..].split_inclusive(|&byte| byte == 0).next().unwrap_or_default());
        entries = rest;
    }
    names
}
