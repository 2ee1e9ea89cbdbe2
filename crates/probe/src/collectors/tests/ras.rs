use super::{Host, assert_blind};
use crate::collectors::ras::{Member, attribute, launches};
use crate::collectors::{Holdings, Survey};
use hangdog_model::Pid;
use proptest::prelude::*;
use rustix::net::{AddressFamily, SocketType, sockopt};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// Above the kernel's limit, so that no real process has it.
const RANK: Pid = 5_000_000;

/// Each rank is a host, a pid, and a count of all-reduces.
fn report(ranks: &[(&str, Pid, u64)]) -> String {
    let rank = |&(host, pid, count): &(&str, Pid, u64)| json!({"rank": 0, "host": host, "pid": pid, "status": {}, "collective_counts": {"AllReduce": count}});
    let ranks = Vec::from_iter(ranks.iter().map(rank));
    let communicator = json!({"hash": "0xab", "secondary_hash": "0x1:0x2", "ranks": ranks, "missing_ranks": []});
    format!("{:#}\n", json!({"nccl_version": "2.28.9", "communicators": [communicator]}))
}

/// On the loopback, sharing its port as NCCL does.
fn listen(port: u16) -> TcpListener {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    sockopt::set_socket_reuseport(&socket, true).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], port))).unwrap();
    rustix::net::listen(&socket, 64).unwrap();
    socket.into()
}

/// Lists `socket` among the descriptors in the folder `owner`.
fn own(owner: &Path, socket: impl AsFd) {
    let inode = rustix::fs::fstat(socket).unwrap().st_ino;
    let _ = std::os::unix::fs::symlink(format!("socket:[{inode}]"), owner.join((1000 + inode % 1_000_000).to_string()));
}

/// Serves as RAS does, and gives all that it is told. Without a `report` it has no JSON, and with an empty one it
/// never answers.
fn serve(listener: TcpListener, owner: PathBuf, report: Option<String>) -> Arc<Mutex<Vec<String>>> {
    own(&owner, &listener);
    let heard = Arc::<Mutex<Vec<String>>>::default();
    let for_server = heard.clone();
    let converse = move |mut line: TcpStream| {
        own(&owner, &line);
        for command in BufReader::new(line.try_clone()?).lines() {
            let command = command?;
            for_server.lock().unwrap().push(command.clone());
            match (command.split(' ').next().unwrap(), &report) {
                ("CLIENT", _) => writeln!(line, "SERVER PROTOCOL 2")?,
                ("TIMEOUT", _) | ("SET", Some(_)) => writeln!(line, "OK")?,
                ("STATUS", Some(report)) if report.is_empty() => {}
                ("STATUS", Some(report)) => return line.write_all(report.as_bytes()),
                _ => writeln!(line, "ERROR: Unknown command {command}")?,
            }
        }
        Ok(())
    };
    std::thread::spawn(move || listener.incoming().flatten().map(converse).count());
    heard
}

/// A host with one rank, which has been told to listen on `port`. Also gives the folder of its descriptors.
fn host_with_rank(port: u16) -> (Host, PathBuf) {
    let host = Host::new();
    host.open(RANK, "/dev/nvidia0");
    host.write(&format!("proc/{RANK}/environ"), format!("A=b\0NCCL_RAS_ADDR=localhost:{port}\0"));
    let descriptors = host.path(&format!("proc/{RANK}/fd"));
    (host, descriptors)
}

fn ask(host: &Host, seconds: f64) -> Survey {
    launches(&host.roots, &Holdings::scan(&host.roots, &[RANK, RANK + 1]), seconds)
}

fn ask_one_that_gives(report: Option<&str>, seconds: f64) -> Survey {
    let listener = listen(0);
    let (host, descriptors) = host_with_rank(listener.local_addr().unwrap().port());
    serve(listener, descriptors, report.map(str::to_owned));
    ask(&host, seconds)
}

#[test]
fn a_rank_gets_its_own_counts_and_not_those_of_its_pid_on_another_host() {
    let survey = ask_one_that_gives(Some(&report(&[("192.0.2.7", RANK, 9), ("127.0.0.1", RANK, 811)])), 30.0);
    let [launches] = &survey.launches[&RANK][..] else { panic!("{survey:?}") };
    assert_eq!((launches.communicator.as_str(), launches.counts["AllReduce"]), ("0xab:0x1:0x2", 811));
    assert!(survey.blind_spots.is_empty());
}

#[test]
fn another_job_on_the_same_port_is_told_nothing() {
    let ours = listen(0);
    let port = ours.local_addr().unwrap().port();
    let (host, descriptors) = host_with_rank(port);
    host.open(77, "/dev/nvidia1");
    let overheard = serve(listen(port), host.path("proc/77/fd"), Some(report(&[("127.0.0.1", RANK, 1)])));
    serve(ours, descriptors, Some(report(&[("127.0.0.1", RANK, 811)])));
    for _ in 0..8 {
        assert_eq!(ask(&host, 30.0).launches[&RANK][0].counts["AllReduce"], 811);
    }
    assert!(overheard.lock().unwrap().is_empty());
}

#[test]
fn a_port_that_the_job_does_not_listen_on_is_not_called() {
    let strangers = listen(0);
    let (host, _) = host_with_rank(strangers.local_addr().unwrap().port());
    assert_eq!(ask(&host, 30.0), Survey::default());
    host.open(RANK + 1, "/dev/nvidia1");
    for pid in [RANK, RANK + 1] {
        host.write(&format!("proc/{pid}/maps"), "7f00-7f10 r-xp 0 08:01 5 /lib/libnccl.so.2\n");
    }
    assert_blind(&ask(&host, 30.0), "no rank listens for RAS");
    strangers.set_nonblocking(true).unwrap();
    assert!(strangers.accept().is_err());
}

#[test]
fn what_ras_cannot_tell_is_a_blind_spot() {
    assert_blind(&ask_one_that_gives(None, 30.0), "JSON only from NCCL 2.28.7");
    assert_blind(&ask_one_that_gives(Some("{\"communicators\": [{"), 30.0), "could not be understood");
    assert_blind(&ask_one_that_gives(Some(&report(&[])), 30.0), "no counts of collectives for pid 5000000");
    assert_blind(&ask_one_that_gives(Some(""), 2.0), "did not answer in time");
}

#[test]
fn a_stopped_rank_is_not_waited_for() {
    let listener = listen(0);
    let (host, descriptors) = host_with_rank(listener.local_addr().unwrap().port());
    own(&descriptors, &listener);
    assert_blind(&ask(&host, 0.5), "no rank of this job took the call");
}

fn member(pid: Pid, own_pid: Pid) -> Member {
    let addresses = ["fe80::1".parse().unwrap()].into();
    Member { pid, own_pid, addresses, listener: ([127, 0, 0, 1], 1).into() }
}

#[test]
fn a_rank_in_a_container_is_known_by_its_inner_pid_unless_two_have_it() {
    let report = report(&[("fe80::1%ib0", 7, 5), ("unknown", -1, 0)]);
    let found = |members: &[Member]| Vec::from_iter(attribute(report.as_bytes(), members).unwrap().into_keys());
    assert_eq!(found(&[member(900, 7), member(7, 8)]), [900]);
    assert!(found(&[member(900, 7), member(901, 7)]).is_empty());
}

proptest! {
    #[test]
    fn a_damaged_report_gives_counts_only_to_the_job(at: prop::sample::Index, length in 0..20usize, noise in r#"[0-9"{}\[\],:%-]{0,6}"#) {
        let mut report = report(&[("fe80::1", 7, 5), ("fe80::1", 8, 5)]).into_bytes();
        let at = at.index(report.len());
        report.splice(at..report.len().min(at + length), noise.bytes());
        prop_assert!(attribute(&report, &[member(900, 7)]).unwrap_or_default().keys().all(|&pid| pid == 900));
    }
}
