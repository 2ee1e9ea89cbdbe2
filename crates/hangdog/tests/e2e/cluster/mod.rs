//! Real Slurm and real sshd on two nodes, from `lab/slurm-cluster`. Each test has a cluster of its own.

mod many_trials;
mod one_job;

use crate::support::{Finished, HANGDOG, Scratch, jobs, wait_for, wait_until, words};
use hangdog_sys::proc;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// What runs on a node when nothing has been started there.
const DAEMONS: [&str; 5] = ["bash", "sshd", "sshd-session", "slurmd", "ps"];

struct Cluster {
    holder: Child,
    head: String,
}

impl Cluster {
    fn start() -> Cluster {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../lab/slurm-cluster"));
        command.args(["sh", "-c", "echo up && exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut holder, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "up\n");
        let head = proc::descendants(holder.id() as i32)[1].0.to_string();
        Cluster { holder, head }
    }

    fn way_in(&self) -> [&str; 7] {
        ["nsenter", "--target", &self.head, "--mount", "--uts", "--net", "--pid"]
    }

    /// A command on the head, in `scratch`. `HANGDOG` stands for the program under test.
    fn command(&self, scratch: &Scratch, line: &str) -> Command {
        let mut command = scratch.command(self.way_in()[0]);
        command.args(&self.way_in()[1..]);
        command.arg(format!("--wdns={}", scratch.path("").display())).env("GLOO_SOCKET_IFNAME", "eth0");
        command.args(words(&line.replace("HANGDOG ", &format!("{HANGDOG} "))));
        command
    }

    fn spawn(&self, scratch: &Scratch, line: &str) -> Child {
        self.command(scratch, line).spawn().unwrap()
    }

    fn run(&self, scratch: &Scratch, line: &str) -> Finished {
        Finished::of(self.spawn(scratch, line))
    }

    /// What a command that must succeed prints.
    #[track_caller]
    fn ask(&self, line: &str) -> String {
        self.run(&Scratch::new(), line).exits(0).stdout.trim().to_owned()
    }

    /// The one finding of a command that exits with `code`.
    #[track_caller]
    fn finding(&self, line: &str, code: i32) -> Value {
        self.run(&Scratch::new(), line).exits(code).json()["findings"][0].clone()
    }

    #[track_caller]
    fn passes(&self, line: &str) -> Value {
        self.run(&Scratch::new(), line).exits(0).json()
    }

    #[track_caller]
    fn assert_idle(&self, node: &str) {
        let list = format!("ssh {node} 'ls -A /dev/shm | grep hangdog; ps -e -o comm='");
        wait_until(&format!("{node} to be idle"), || self.ask(&list).lines().all(|name| DAEMONS.contains(&name)));
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        wait_until("Slurm's queue to empty", || self.ask("squeue --noheader").is_empty());
        self.assert_idle("n1");
        self.assert_idle("n2");
        let has_clients = || self.ask("ps -e -o comm=").lines().any(|name| ["srun", "ssh"].contains(&name));
        wait_until("the clients to end", || !has_clients());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.holder.stdin = None;
        let _ = self.holder.wait();
    }
}

/// They mostly wait, and each must leave the others' processes alone.
fn side_by_side(scenarios: &[&(dyn Fn() + Sync)]) {
    std::thread::scope(|scope| scenarios.iter().for_each(|scenario| drop(scope.spawn(scenario))));
}

/// The pid of the hangdog that a command from `Cluster::spawn` runs, as it is known outside the cluster.
fn hangdog_in(child: &Child) -> i32 {
    let is_hangdog = |pid: &i32| proc::stat(*pid).is_some_and(|stat| stat.comm == "hangdog");
    wait_for("hangdog", || proc::descendants(child.id() as i32).into_iter().map(|(pid, _)| pid).find(is_hangdog))
}

/// That `finding` blames only `rank` on `host`, at the line of the job's `file` that holds `text`.
#[track_caller]
fn assert_blames(finding: &Value, (host, rank): (&str, u32), (file, text): (&str, &str)) {
    let culprits = finding["culprits"].as_array().unwrap_or_else(|| panic!("{finding:#}"));
    assert!(culprits.iter().all(|culprit| culprit["host"] == host && culprit["rank"] == rank), "{finding:#}");
    assert!(finding["summary"].as_str().unwrap().contains(&format!("rank {rank} on {host}")), "{finding:#}");
    let source = std::fs::read_to_string(jobs().join(file)).unwrap();
    let line = source.lines().position(|line| line.contains(text)).unwrap() + 1;
    let frame = culprits[0]["stack"].as_array().unwrap().iter().find(|frame| frame["user"] == true);
    assert_eq!(frame.map(|frame| &frame["line"]), Some(&line.into()), "{finding:#}");
}
