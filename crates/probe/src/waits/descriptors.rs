//! The job's open descriptors, and who is at the other end of each.

use super::sockets::{self, Socket};
use super::wait;
use hangdog_model::{Connection, OpenEnd, Pid, Wait, WaitKind, words};
use hangdog_sys::proc;
use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

/// For each process. Every rank of a large job may have one to every other.
const MOST_CONNECTIONS: usize = 256;
/// A descriptor that more processes hold than this says nothing of who is awaited.
const MOST_PEERS: usize = 256;

/// How many holders of one end are named.
const MOST_NAMED: usize = 8;

/// What is asked of it is read once, however many wait on the same file.
#[derive(Default)]
struct Holder {
    pid: Pid,
    fd: i32,
    /// The link's own permissions say how the descriptor was opened.
    mode: OnceCell<u32>,
    /// The kernel lists a lock under each descriptor that holds it, which stays true when the taker has forked.
    has_lock: OnceCell<bool>,
}

#[derive(Default)]
pub struct Descriptors {
    targets: HashMap<Pid, HashMap<i32, String>>,
    holders: HashMap<String, Vec<Holder>>,
    sockets: HashMap<u64, Socket>,
    /// Those of all other processes. They are read only once a pipe or a lock has no holder in the job.
    strangers: OnceCell<Box<Descriptors>>,
}

fn socket_inode(target: &str) -> Option<u64> {
    target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

fn about(pid: Pid, fd: i32) -> String {
    proc::read_text(format!("/proc/{pid}/fdinfo/{fd}")).unwrap_or_default()
}

impl Descriptors {
    pub fn read(pids: &[Pid]) -> Descriptors {
        let mut all = Descriptors::without_sockets(pids);
        if all.holders.keys().any(|target| socket_inode(target).is_some()) {
            all.sockets = sockets::all();
        }
        all
    }

    fn without_sockets(pids: &[Pid]) -> Descriptors {
        let mut all = Descriptors::default();
        for &pid in pids {
            for fd in proc::numbered_entries(&format!("/proc/{pid}/fd")) {
                let Ok(target) = fs::read_link(format!("/proc/{pid}/fd/{fd}")) else { continue };
                let target = target.to_string_lossy().into_owned();
                all.holders.entry(target.clone()).or_default().push(Holder { pid, fd, ..Holder::default() });
                all.targets.entry(pid).or_default().insert(fd, target);
            }
        }
        all
    }

    /// `cat (pid 12)`, for each process outside the job that holds `target` as `counts` says.
    fn strangers(&self, target: &str, counts: impl Fn(&&Holder) -> bool) -> Vec<String> {
        let others =
            || Vec::from_iter(proc::numbered_entries("/proc").into_iter().filter(|it| !self.targets.contains_key(it)));
        let all = self.strangers.get_or_init(|| Box::new(Descriptors::without_sockets(&others())));
        let pids = BTreeSet::from_iter(all.holders_of(target).filter(counts).map(|holder| holder.pid));
        pids.into_iter()
            .filter_map(proc::stat)
            .take(MOST_NAMED)
            .map(|it| format!("{} (pid {})", it.comm, it.pid))
            .collect()
    }

    fn targets_of(&self, pid: Pid) -> impl Iterator<Item = &String> {
        self.targets.get(&pid).into_iter().flat_map(HashMap::values)
    }

    pub fn uses_device(&self, pid: Pid) -> bool {
        self.targets_of(pid).any(|target| hangdog_runtimes::is_device_file(target))
    }

    fn sockets_of(&self, pid: Pid) -> impl Iterator<Item = &Socket> {
        self.targets_of(pid).filter_map(|target| self.sockets.get(&socket_inode(target)?))
    }

    /// The payload that each of a process's sockets has ever moved, by its inode.
    pub fn tcp_bytes(&self, pid: Pid) -> HashMap<u64, u64> {
        let inodes = self.targets_of(pid).filter_map(|target| socket_inode(target));
        inodes.filter_map(|inode| Some((inode, self.sockets.get(&inode)?.payload_bytes))).collect()
    }

    /// The process's own ends of its listening sockets, or of its connections.
    pub fn tcp_addresses(&self, pid: Pid, listening: bool) -> impl Iterator<Item = SocketAddr> {
        self.sockets_of(pid).filter(move |socket| socket.listens == listening).filter_map(|socket| socket.local)
    }

    /// Those whose other end none of these processes holds.
    pub fn loose_connections(&self, pid: Pid) -> Vec<Connection> {
        let is_loose = |socket: &&Socket| !self.holders.contains_key(&format!("socket:[{}]", socket.peer_inode));
        self.sockets_of(pid).filter(is_loose).filter_map(Socket::connection).take(MOST_CONNECTIONS).collect()
    }

    /// The TCP sockets of these processes that listen or lead to none of them, each with its inode.
    pub(crate) fn open_to_others(&self) -> Vec<(u64, &Socket)> {
        let inodes = self.holders.keys().filter_map(|target| socket_inode(target));
        let tcp = inodes.filter_map(|inode| Some((inode, self.sockets.get(&inode).filter(|it| it.local.is_some())?)));
        tcp.filter(|(_, socket)| !self.holders.contains_key(&format!("socket:[{}]", socket.peer_inode))).collect()
    }

    fn holders_of(&self, target: &str) -> impl Iterator<Item = &Holder> {
        self.holders.get(target).into_iter().flatten()
    }

    pub fn wait_on(&self, pid: Pid, fd: i32, writing: bool) -> Wait {
        let bare = wait(if writing { WaitKind::Write } else { WaitKind::Read }, None);
        let Some(target) = self.targets.get(&pid).and_then(|targets| targets.get(&fd)) else {
            return Wait { outside: true, ..bare };
        };
        let is_fifo = || fs::metadata(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|file| file.file_type().is_fifo());
        if let Some(inode) = socket_inode(target) {
            self.on_socket(pid, fd, inode, Wait { sockets: vec![inode], ..bare })
        } else if target.contains("[timerfd]") {
            Wait { timeout_seconds: timer_seconds(&about(pid, fd)), ..bare }
        } else if target.contains("[pidfd]") {
            let peers = proc::number(&about(pid, fd), "Pid").map(|child| child as Pid).into_iter().collect();
            Wait { peers, ..wait(WaitKind::Child, None) }
        } else if target.starts_with("anon_inode:") {
            Wait { outside: !target.contains("[event") && !target.contains("[signalfd]"), ..bare }
        } else if target.starts_with("pipe:") || is_fifo() {
            let other_end = if writing { 0o400 } else { 0o200 };
            let is_other_end = |Holder { pid, fd, mode, .. }: &&Holder| {
                let read = || fs::symlink_metadata(format!("/proc/{pid}/fd/{fd}")).map_or(0, |link| link.mode());
                mode.get_or_init(read) & other_end != 0
            };
            let detail = Some(if writing { "a full pipe" } else { "an empty pipe" }.to_owned());
            let mut wait = with_peers(pid, fd, self.holders_of(target).filter(is_other_end), Wait { detail, ..bare });
            // Whoever started the job holds its standard streams, which is no news.
            if let Some(end) = wait.ends.first_mut().filter(|end| end.holders.is_empty() && fd > 2) {
                end.strangers = self.strangers(target, is_other_end);
            }
            wait
        } else {
            Wait { outside: true, detail: Some(target.clone()), ..bare }
        }
    }

    fn on_socket(&self, pid: Pid, fd: i32, inode: u64, bare: Wait) -> Wait {
        let Some(socket) = self.sockets.get(&inode) else { return Wait { outside: true, ..bare } };
        if socket.listens {
            return Wait { detail: Some("a listening socket".to_owned()), outside: true, ..bare };
        }
        let mut detail = socket.remote.map_or("a unix socket".to_owned(), |remote| format!("a socket to {remote}"));
        let unread = self.sockets.get(&socket.peer_inode).map_or(0, |peer| peer.unread_bytes);
        if unread > 0 {
            detail += &format!(", whose peer has left {} unread", words::bytes(unread));
        }
        // A connection that waits to be accepted has no socket at its other end yet.
        let listener = self.listener_of(socket);
        if listener.is_some() {
            detail += ", which has not been accepted";
        }
        let peer = format!("socket:[{}]", listener.unwrap_or(socket.peer_inode));
        let wait = with_peers(pid, fd, self.holders_of(&peer), Wait { detail: Some(detail), ..bare });
        Wait { connections: socket.connection().filter(|_| wait.outside).into_iter().collect(), ..wait }
    }

    /// The inode of the listening socket that a connection was made to, if that is on this host.
    fn listener_of(&self, connection: &Socket) -> Option<u64> {
        let remote = connection.remote.filter(|_| connection.is_unaccepted)?;
        let takes =
            |local: SocketAddr| local.port() == remote.port() && (local.ip().is_unspecified() || local == remote);
        self.sockets.iter().find(|(_, it)| it.listens && it.local.is_some_and(takes)).map(|(&inode, _)| inode)
    }

    pub fn file_lock(&self, pid: Pid, fd: i32) -> Wait {
        self.lock_on(pid, fd, self.targets.get(&pid).and_then(|targets| targets.get(&fd)).map_or("", String::as_str))
    }

    /// For a process that polls for the lock on the file at `path`, and has it open only now and then.
    pub fn polled_lock(&self, pid: Pid, path: &str) -> Wait {
        let folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        let path = fs::canonicalize(folder.join(path)).unwrap_or_else(|_| folder.join(path));
        self.lock_on(pid, -1, &path.to_string_lossy())
    }

    fn lock_on(&self, pid: Pid, fd: i32, target: &str) -> Wait {
        let holds = |other: &&Holder| {
            (other.pid, other.fd) != (pid, fd)
                && *other.has_lock.get_or_init(|| about(other.pid, other.fd).contains("\nlock:"))
        };
        let bare = Wait { detail: Some(target.to_owned()), ..wait(WaitKind::FileLock, None) };
        let mut wait = with_peers(pid, fd, self.holders_of(target).filter(holds), bare);
        if let Some(end) = wait.ends.first_mut().filter(|end| end.holders.is_empty()) {
            end.strangers = self.strangers(target, holds);
        }
        wait
    }
}

/// A process counts as its own peer only where nobody else is.
fn with_peers<'a>(pid: Pid, fd: i32, holders: impl Iterator<Item = &'a Holder>, mut bare: Wait) -> Wait {
    let mut peers = BTreeSet::new();
    for holder in holders {
        bare.is_on_output |= [1, 2].contains(&holder.fd);
        if peers.insert(holder.pid) && peers.len() > MOST_PEERS {
            return bare;
        }
    }
    let (state, holders) = (bare.detail.clone().unwrap_or_default(), peers.iter().copied().take(MOST_NAMED).collect());
    let ends = vec![OpenEnd { descriptor: fd, state, holders, strangers: Vec::new() }];
    if peers.len() > 1 {
        peers.remove(&pid);
    }
    Wait { outside: peers.is_empty(), peers: peers.into_iter().collect(), ends, ..bare }
}

fn timer_seconds(about: &str) -> Option<f64> {
    let (seconds, nanoseconds) = about.split_once("it_value: (")?.1.split_once(')')?.0.split_once(", ")?;
    Some(seconds.parse::<f64>().ok()? + nanoseconds.parse::<f64>().ok()? / 1e9).filter(|&left| left > 0.0)
}
