//! What the keeper does for one examination of a very large job: it decodes each outpost's answer, merges them and judges.
//!
//! The outposts are simulated. Each answers with eight copies of a real torch rank, under the same pids as all others.
#![allow(clippy::print_stdout)]

use hangdog_judge::hosts::{self, Arrival, Packed, Part, Unpacker};
use hangdog_judge::{Assessment, ClassifiedScene};
use hangdog_model::{Connection, Finding, Pid, Process, Scene, WaitKind};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::{Duration, Instant};

const RANKS_PER_HOST: u32 = 8;
const SIZES: [u32; 4] = [2048, 4096, 8192, 16384];
/// With no rank to single out, all of them are described.
const KINDS: [&str; 2] = ["one-is-elsewhere", "all-alike"];
const MOST_SECONDS: f64 = 5.0;
const MOST_BYTES: f64 = 1e9;
const TICKET: &str = "srun 1 1";
const SRUN: Pid = 100;
const LAUNCHER: Pid = 1000;

struct Job {
    real: Scene,
    members: Arc<[u32]>,
    culprit: Option<u32>,
}

/// The process under the pid `pid`, with its threads numbered from there.
fn copy(process: &Process, pid: Pid, parent: Pid) -> Process {
    let numbers: HashMap<Pid, Pid> = process.threads.iter().map(|thread| thread.tid).zip(pid..).collect();
    let mut copy = Process { pid, parent, relays: false, ..process.clone() };
    for thread in &mut copy.threads {
        thread.tid = numbers[&thread.tid];
        if let Some(wait) = &mut thread.wait {
            wait.peers = wait.peers.iter().filter_map(|peer| numbers.get(peer).copied()).collect();
        }
    }
    copy
}

impl Job {
    fn real_rank(&self, number: u32) -> &Process {
        self.real.processes.iter().find(|process| process.rank == Some(number)).expect("a rank")
    }

    /// Connected to the same rank of the four hosts on either side.
    fn rank(&self, number: u32) -> Process {
        let (ranks, local) = (self.members.len() as u32, number % RANKS_PER_HOST);
        let real = self.real_rank(if self.culprit == Some(number) { 2 } else { 0 });
        let mut rank = copy(real, LAUNCHER + 100 * (1 + local as Pid), LAUNCHER);
        (rank.rank, rank.world_size) = (Some(number), Some(ranks));
        rank.collectives.iter_mut().for_each(|collective| collective.members = self.members.clone());
        let address = |rank: u32| {
            SocketAddr::from((Ipv4Addr::from_bits(0x0a00_0000 + rank / RANKS_PER_HOST), 5000 + local as u16))
        };
        let peers =
            (1..=4).flat_map(|hosts| [number + hosts * RANKS_PER_HOST, number + ranks - hosts * RANKS_PER_HOST]);
        let to = |peer: u32| Connection { local: address(number), remote: address(peer % ranks), is_sending: false };
        rank.connections = peers.map(to).collect();
        let mut waits = rank.threads.iter_mut().flat_map(|thread| &mut thread.wait);
        waits.find(|wait| wait.on == WaitKind::Select).expect("gloo's loop").connections = rank.connections.clone();
        rank
    }

    fn answer(&self, host: u32) -> Vec<u8> {
        let launcher = copy(self.real.process(self.real_rank(0).parent).expect("torchrun"), LAUNCHER, 1);
        let ranks = (0..RANKS_PER_HOST).map(|local| self.rank(host * RANKS_PER_HOST + local));
        let processes = [launcher].into_iter().chain(ranks).collect();
        let scene =
            Scene { host: format!("n{host}"), window_seconds: self.real.window_seconds, processes, ..Scene::default() };
        serde_json::to_vec(&Packed::new(scene)).expect("JSON")
    }

    /// Adds to `spent` the time of all but the outposts' own work.
    fn merged(&self, spent: &mut Duration) -> Scene {
        let (hosts, mut unpacker) = (self.members.len() as u32 / RANKS_PER_HOST, Unpacker::default());
        let part = |host| {
            let (answer, began) = (self.answer(host), Instant::now());
            let scene = unpacker.unpack(serde_json::from_slice(&answer).expect("an answer"));
            *spent += began.elapsed();
            let arrival = Arrival { pid: LAUNCHER, parent: 1, ticket: Some(TICKET.into()), task: host, tasks: hosts };
            Part { scene, arrivals: vec![arrival], ..Part::default() }
        };
        let (parts, began) = ((0..hosts).map(part).collect(), Instant::now());
        let scene = Scene { processes: vec![copy(&self.real.processes[0], SRUN, 1)], ..Scene::default() };
        let home = Part { scene, offers: vec![(TICKET.into(), SRUN)], is_at_home: true, ..Part::default() };
        let scene = hosts::merge(home, parts, Some(SRUN));
        *spent += began.elapsed();
        scene
    }

    /// An examination asks twice: first with nothing stopped, and then for whole stacks.
    fn examine(&self) -> (Finding, Duration) {
        let (mut spent, mut finding) = (Duration::ZERO, Finding::default());
        for is_second in [false, true] {
            let (mut scene, began) = (self.merged(&mut spent), Instant::now());
            let case = ClassifiedScene::new(&scene, &[]);
            assert!(matches!(case.assess(), Assessment::Stalled(_)));
            if is_second {
                finding = case.diagnose();
                hosts::thin(&mut scene, &Vec::from_iter(finding.culprits.iter().map(|culprit| &*culprit.host)));
            }
            drop(scene);
            spent += began.elapsed();
        }
        (finding, spent)
    }
}

/// Prints the seconds and the peak bytes.
fn measure(kind: &str, ranks: u32) {
    let saved = flate2::read::GzDecoder::new(&include_bytes!("../tests/scenes/torch-two-hosts.json.gz")[..]);
    let real = serde_json::from_reader(saved).expect("a scene");
    let job = Job { real, members: (0..ranks).collect(), culprit: (kind == KINDS[0]).then_some(ranks - 3) };
    let (finding, spent) = job.examine();
    let blamed = Vec::from_iter(finding.culprits.iter().map(|culprit| (culprit.rank, culprit.host.clone())));
    match job.culprit {
        Some(rank) => assert_eq!(blamed, [(Some(rank), format!("n{}", rank / RANKS_PER_HOST))], "{}", finding.summary),
        None => assert_eq!(blamed.len(), ranks as usize, "{}", finding.summary),
    }
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc");
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
    println!("{} {}", spent.as_secs_f64(), 1024 * peak.expect("a peak"));
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    if let [_, kind, ranks] = &arguments[..] {
        measure(kind, ranks.parse().expect("a number of ranks"));
        return ExitCode::SUCCESS;
    }
    let mut has_held = true;
    for (kind, ranks) in KINDS.into_iter().flat_map(|kind| SIZES.map(|ranks| (kind, ranks))) {
        // Each in a process of its own, for its own peak.
        let output = Command::new(&arguments[0]).args([kind, &ranks.to_string()]).output().expect("this program");
        let figures =
            Vec::from_iter(String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(str::parse::<f64>));
        let [seconds, bytes] = figures[..] else { panic!("{}", String::from_utf8_lossy(&output.stderr)) };
        let (hosts, per_rank, megabytes) = (ranks / RANKS_PER_HOST, 1e6 * seconds / f64::from(ranks), bytes / 1e6);
        println!(
            "{kind:16} {ranks:6} ranks on {hosts:4} hosts  {seconds:5.2} s  {per_rank:4.0} us a rank  {megabytes:4.0} MB"
        );
        has_held &= seconds < MOST_SECONDS && bytes < MOST_BYTES;
    }
    println!("under {MOST_SECONDS} s and 1 GB: {}", if has_held { "held" } else { "MISSED" });
    ExitCode::from(u8::from(!has_held))
}
