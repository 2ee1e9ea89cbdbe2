//! NCCL's RAS, a thread in each rank that tells a client over TCP how many collectives every rank has launched.
//!
//! All NCCL processes on a host share one port, so another job may take our call. Nothing is sent until the kernel
//! shows that the other end is a process of this job. No name is resolved, and no other host is called.

use super::holdings::descriptors;
use super::{Holdings, Roots, Survey};
use crate::memory::Memory;
use crate::native::Binaries;
use crate::ranks;
use crate::waits::sockets::{self, Socket};
use hangdog_model::{Launches, Pid, words};
use hangdog_sys::proc;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

const DEFAULT_PORT: u16 = 28028;
/// Each call is dealt to one of the port's listeners by chance.
const MOST_CALLS: u32 = 32;
/// For the first call to be taken, which a stopped rank never does. Later calls wait longer, in case the host is busy.
const FIRST_RING: Duration = Duration::from_millis(100);
/// A rank takes about 500 bytes in each of its communicators.
const LARGEST_REPORT: u64 = 64 << 20;

#[derive(Deserialize)]
struct Report {
    communicators: Vec<Communicator>,
}

#[derive(Deserialize)]
struct Communicator {
    hash: String,
    /// Communicators that were split from one parent can have the same `hash`.
    #[serde(default)]
    secondary_hash: String,
    ranks: Vec<Rank>,
}

#[derive(Deserialize)]
struct Rank {
    /// A numeric address.
    host: String,
    pid: Pid,
    collective_counts: BTreeMap<String, u64>,
}

/// A process of the job that listens for RAS clients.
pub(super) struct Member {
    pub pid: Pid,
    /// What it takes its own pid to be, which differs in a container.
    pub own_pid: Pid,
    /// Those of its sockets. RAS names a process's host by one of them.
    pub addresses: BTreeSet<IpAddr>,
    pub listener: SocketAddr,
}

/// Asks the job's own RAS, within `seconds`. The question wakes a thread in each rank, and adds to their TCP traffic.
pub fn launches(roots: &Roots, job: &Holdings, seconds: f64) -> Survey {
    let deadline = Instant::now() + Duration::try_from_secs_f64(seconds.min(3600.0)).unwrap_or_default();
    let (mut survey, holders, sockets) = (Survey::default(), job.gpu_holders(), sockets::all());
    let mut by_port: BTreeMap<u16, Vec<Member>> = BTreeMap::new();
    for member in holders.iter().filter_map(|&pid| Member::find(roots, pid, &sockets)) {
        by_port.entry(member.listener.port()).or_default().push(member);
    }
    // PyTorch loads NCCL also where one process has no use for it.
    if by_port.is_empty() && holders.iter().filter(|&&pid| has_nccl(roots, pid)).count() > 1 {
        let why = "no rank listens for RAS, which takes NCCL 2.24 and may be turned off";
        survey.blind_spots.push(format!("NCCL's counts of collectives are unseen: {why}"));
    }
    for members in by_port.values() {
        let report = call(roots, members, deadline).and_then(|line| ask(line, deadline));
        match report.and_then(|report| attribute(&report, members)) {
            Ok(launches) => {
                let silent = members.iter().filter(|member| !launches.contains_key(&member.pid));
                let silent: Vec<String> = silent.map(|member| member.pid.to_string()).collect();
                if !silent.is_empty() {
                    let pids = words::clipped(&silent.join(", "), 200);
                    survey.blind_spots.push(format!("NCCL's RAS has no counts of collectives for pid {pids}"));
                }
                survey.launches.extend(launches);
            }
            Err(why) => survey.blind_spots.push(format!("NCCL's counts of collectives are unseen: {why}")),
        }
    }
    survey
}

fn has_nccl(roots: &Roots, pid: Pid) -> bool {
    proc::read_text(roots.proc.join(format!("{pid}/maps"))).is_some_and(|maps| maps.contains("/libnccl.so"))
}

fn socket_inodes(roots: &Roots, pid: Pid) -> Vec<u64> {
    let inode = |target: &str| target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    descriptors(roots, pid).iter().filter_map(|(_, target)| inode(target)).collect()
}

/// The port that these entries of an environment ask for.
fn port_in<'a>(mut entries: impl Iterator<Item = &'a str>) -> Option<u16> {
    entries.find_map(|entry| entry.strip_prefix("NCCL_RAS_ADDR="))?.rsplit_once(':')?.1.trim().parse().ok()
}

/// For a rank that has set the variable itself.
fn port_set_since_start(pid: Pid) -> Option<u16> {
    let memory = Memory::open(pid);
    let entries = ranks::live_entries(&memory, Binaries::default().environ_address(&memory)?)?;
    port_in(entries.iter().map(String::as_str))
}

impl Member {
    fn find(roots: &Roots, pid: Pid, sockets: &HashMap<u64, Socket>) -> Option<Member> {
        let about = |file: &str| proc::read_text(roots.proc.join(format!("{pid}/{file}"))).unwrap_or_default();
        let own: Vec<&Socket> = socket_inodes(roots, pid).iter().filter_map(|inode| sockets.get(inode)).collect();
        let listeners: Vec<SocketAddr> = own.iter().filter(|it| it.listens).filter_map(|it| it.local).collect();
        if listeners.is_empty() {
            return None;
        }
        let on_port = |port: u16| listeners.iter().copied().find(|listener| listener.port() == port);
        let mut listener = on_port(port_in(about("environ").split('\0')).unwrap_or(DEFAULT_PORT))
            .or_else(|| on_port(port_set_since_start(pid)?))?;
        if listener.ip().is_unspecified() {
            listener.set_ip(if listener.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        let status = about("status");
        let innermost = status.lines().find_map(|line| line.strip_prefix("NSpid:")?.split_whitespace().last());
        let own_pid = innermost.and_then(|number| number.parse().ok()).unwrap_or(pid);
        let addresses = own.iter().filter_map(|socket| Some(socket.local?.ip())).collect();
        Some(Member { pid, own_pid, addresses, listener })
    }
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(left) }
}

/// A connection that one of `members` has accepted.
fn call(roots: &Roots, members: &[Member], deadline: Instant) -> Result<TcpStream, String> {
    for (attempt, member) in (1..=MOST_CALLS).zip(members.iter().cycle()) {
        let Ok(left) = time_left(deadline) else { break };
        let ring = left.min(FIRST_RING * attempt);
        if let Ok(line) = TcpStream::connect_timeout(&member.listener, ring)
            && let Some(peer) = accepted_as(&line, deadline.min(Instant::now() + ring))
            && members.iter().any(|member| socket_inodes(roots, member.pid).contains(&peer))
        {
            return Ok(line);
        }
    }
    Err("no rank of this job took the call to RAS".to_owned())
}

/// The inode of the socket at the other end, which has none until it has been accepted.
fn accepted_as(line: &TcpStream, deadline: Instant) -> Option<u64> {
    let own = rustix::fs::fstat(line).ok()?.st_ino;
    let mut pause = Duration::from_millis(2);
    loop {
        std::thread::sleep(pause.min(time_left(deadline).ok()?));
        match sockets::all().get(&own)?.peer_inode {
            0 => pause *= 2,
            peer => return Some(peer),
        }
    }
}

/// A connection on which all reads together end by the deadline.
struct Timed(TcpStream, Instant);

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(Some(time_left(self.1)?))?;
        self.0.read(buffer)
    }
}

/// Gives the report, as JSON.
fn ask(line: TcpStream, deadline: Instant) -> Result<Vec<u8>, String> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => "RAS did not answer in time".to_owned(),
        _ => format!("the call to RAS broke off: {error}"),
    };
    // RAS waits this long for a rank that is silent, and must still have time to report on the others.
    let patience = (time_left(deadline).map_err(failed)?.as_secs() / 2).max(1);
    let mut answers = BufReader::new(Timed(line.try_clone().map_err(failed)?, deadline)).take(LARGEST_REPORT);
    let dialogue = [
        ("CLIENT PROTOCOL 2\n".to_owned(), "SERVER PROTOCOL", "what listens on RAS's port is not RAS"),
        (format!("TIMEOUT {patience}\n"), "OK", "RAS would not take a time limit"),
        ("SET FORMAT json\n".to_owned(), "OK", "RAS reports in JSON only from NCCL 2.28.7"),
    ];
    for (command, expected, otherwise) in dialogue {
        let mut answer = Vec::new();
        (&line).write_all(command.as_bytes()).and_then(|()| answers.read_until(b'\n', &mut answer)).map_err(failed)?;
        if !answer.starts_with(expected.as_bytes()) {
            return Err(otherwise.to_owned());
        }
    }
    let mut report = Vec::new();
    (&line).write_all(b"STATUS\n").and_then(|()| answers.read_to_end(&mut report)).map_err(failed)?;
    Ok(report)
}

/// Picks out the counts of `members`. The report covers every host, and processes on others may have the same pids.
pub(super) fn attribute(report: &[u8], members: &[Member]) -> Result<HashMap<Pid, Vec<Launches>>, String> {
    let report: Report = serde_json::from_slice(report).map_err(|_| "RAS's report could not be understood")?;
    let mut launches: HashMap<Pid, Vec<Launches>> = HashMap::new();
    for Communicator { hash, secondary_hash, ranks } in report.communicators {
        let communicator = words::clipped(format!("{hash}:{secondary_hash}").trim_end_matches(':'), 80);
        for rank in ranks {
            // An IPv6 address may end in the name of its interface.
            let Some(Ok(host)) = rank.host.split('%').next().map(str::parse::<IpAddr>) else { continue };
            let is_it =
                |member: &&Member| member.own_pid == rank.pid && member.addresses.contains(&host.to_canonical());
            // Two containers on the host's network can have both in common.
            if let [member] = members.iter().filter(is_it).collect::<Vec<_>>()[..] {
                let counted = Launches { communicator: communicator.clone(), counts: rank.collective_counts };
                launches.entry(member.pid).or_default().push(counted);
            }
        }
    }
    Ok(launches)
}
