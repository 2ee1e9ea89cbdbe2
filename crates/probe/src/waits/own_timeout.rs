//! The timeouts that a socket or a terminal keeps for itself, which no system call's arguments show.

use hangdog_model::Pid;
use rustix::net::sockopt::{Timeout, socket_timeout, tcp_user_timeout};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr};
use std::os::unix::fs::FileTypeExt;

/// A socket's own timeout, if it has one. Linux before 5.6 cannot lend a descriptor, so none is seen there.
pub fn seconds(pid: Pid, fd: i32, writing: bool) -> Option<f64> {
    let link = format!("/proc/{pid}/fd/{fd}");
    let is_socket = std::fs::metadata(&link).ok()?.file_type().is_socket();
    // To close a copy of any other device could disturb its driver.
    let is_terminal = || {
        std::fs::read_link(&link)
            .is_ok_and(|path| ["/dev/tty", "/dev/pts/"].iter().any(|it| path.to_string_lossy().starts_with(it)))
    };
    if !is_socket && (writing || !is_terminal()) {
        return None;
    }
    let process = pidfd_open(rustix::process::Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    let copy = pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).ok()?;
    if is_socket {
        let own = socket_timeout(&copy, if writing { Timeout::Send } else { Timeout::Recv }).ok()?;
        let of_tcp = || tcp_user_timeout(&copy).ok().filter(|&milliseconds| writing && milliseconds > 0);
        return own.map(|it| it.as_secs_f64()).or_else(|| of_tcp().map(|milliseconds| f64::from(milliseconds) / 1e3));
    }
    let settings = tcgetattr(copy).ok().filter(|it| !it.local_modes.contains(LocalModes::ICANON))?;
    let [least, tenths] = [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME].map(|index| settings.special_codes[index]);
    (least == 0).then(|| f64::from(tenths) / 10.0)
}
