//! `hangdog doctor`

mod devices;
mod libraries;
mod torch;
mod watching;

use crate::console;
use crate::options::DEFAULT_DIR;
use clap::Args;
use hangdog_model::inventory::{Check, Checkup, Health};
use hangdog_model::{FORMAT, exit_code};
use hangdog_report::text::{BOLD, plain};
use hangdog_sys::error::Result;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// For all the checks, which run side by side. A library can block as it loads, and so can a file system.
const DEADLINE: Duration = Duration::from_secs(20);

const EXAMPLES: &str = "Example:
  hangdog doctor --python .venv/bin/python

Exit status: 0, or 1 if something is broken that every run needs.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The interpreter that jobs use
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// The folder that records are kept in
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

/// How healthy something is, what was found, and what to do about it.
struct Seen(Health, String, Option<String>);

type Look = Box<dyn FnOnce() -> Seen + Send>;

impl Seen {
    fn ok(found: impl Into<String>) -> Seen {
        Seen(Health::Ok, found.into(), None)
    }

    fn but(health: Health, found: impl Into<String>, remedy: impl Into<String>) -> Seen {
        Seen(health, found.into(), Some(remedy.into()))
    }
}

fn records(dir: &Path) -> Seen {
    let dir = std::path::absolute(dir).unwrap_or_default();
    let nearest = dir.ancestors().find(|folder| folder.exists()).unwrap_or(&dir);
    match tempfile::tempfile_in(nearest).map(|file| file.try_lock()) {
        Ok(Ok(())) => Seen::ok(format!("{} can be written to", dir.display())),
        Ok(Err(_)) => Seen::but(
            Health::Limited,
            format!("{} has no file locks, so a running record cannot be told from a killed one", dir.display()),
            "keep records on another file system with --dir",
        ),
        Err(error) => Seen::but(
            Health::Broken,
            format!("cannot write in {}: {}", nearest.display(), error.kind()),
            "choose another folder with --dir",
        ),
    }
}

fn check_all(options: &Options) -> Vec<Check> {
    let (python, dir) = (options.python.clone(), options.dir.clone());
    let same_python = python.clone();
    let checks: [(&str, Look); 11] = [
        ("records", Box::new(move || records(&dir))),
        ("ptrace", Box::new(watching::ptrace)),
        ("inspect", Box::new(watching::inspect)),
        ("cgroups", Box::new(watching::cgroups)),
        ("python", Box::new(move || watching::python(&python))),
        ("torch", Box::new(move || torch::recorder_and_nccl(&same_python))),
        ("git", Box::new(libraries::git)),
        ("mpi", Box::new(libraries::mpi)),
        ("rdma", Box::new(libraries::rdma)),
        ("slurm", Box::new(libraries::slurm)),
        ("devices", Box::new(devices::sources)),
    ];
    let deadline = Instant::now() + DEADLINE;
    let started = checks.map(|(name, check)| {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(check()));
        (name, receiver)
    });
    let finish = |(name, receiver): (&'static str, mpsc::Receiver<Seen>)| {
        let late = |_| Seen::but(Health::Limited, "the check did not finish", "look for a stuck file system or driver");
        let Seen(health, found, remedy) =
            receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).unwrap_or_else(late);
        Check { name, health, found, remedy }
    };
    started.map(finish).into()
}

pub fn run(options: &Options) -> Result<u8> {
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let checks = check_all(options);
    // A check that was given up on has left its process.
    hangdog_trial::sweep::end_descendants();
    let is_broken = checks.iter().any(|check| check.health == Health::Broken);
    if options.json {
        console::print_document(&console::json(&Checkup { format: FORMAT, checks }))?;
    } else {
        for Check { name, health, found, remedy } in checks {
            let remedy = remedy.map(|remedy| format!("{:18}fix: {}\n", "", plain(&remedy))).unwrap_or_default();
            console::print(&format!("{BOLD}{name:9}{BOLD:#}{health:9}{}\n{remedy}", plain(&found)));
        }
    }
    Ok(if is_broken { exit_code::FAILED } else { exit_code::OK })
}
