//! Starts a job's processes.

use super::channel::Channel;
use crate::chaos::Chaos;
use crate::cluster::remote;
use crate::mpi;
use crate::protocol::{Hook, Job, Spec, Stream, Then, Vigil};
use hangdog_model::{OsText, Pid};
use hangdog_probe::origin;
use hangdog_sys::helper::Role;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// Tells the shim which pipes hangdog itself reads. Only there may it have Python write each line at once.
const OUTPUT_VARIABLE: &str = "HANGDOG_OUTPUT";

/// Tells the shim that the job is under `watch`, and whether a hung test is to be failed.
const WATCH_VARIABLE: &str = "HANGDOG_WATCH";

/// The inode of each, as the value of that variable.
fn pipe_numbers(pipes: [BorrowedFd; 2]) -> String {
    pipes.map(|pipe| rustix::fs::fstat(pipe).map_or(0, |about| about.st_ino).to_string()).join(" ")
}

pub struct Started {
    pub pid: Pid,
    pub rank: Option<u32>,
    /// Held by the copy on another host that this process is the client of.
    pub ticket: Option<String>,
    pub outputs: Vec<(Stream, OwnedFd)>,
}

fn command(program: OsString, environment: &[(String, OsText)], folder: Option<&OsText>) -> Command {
    let mut command = Command::new(program);
    command
        .envs(environment.iter().map(|(name, value)| (name, value.to_os_string())))
        .stdin(Stdio::null())
        .process_group(0);
    if let Some(folder) = folder {
        command.current_dir(folder.to_os_string());
    }
    command
}

pub fn hook(hook: &Hook) -> io::Result<Pid> {
    let log = std::fs::File::options().append(true).create(true).open(hook.log.to_os_string())?;
    let mut command = command("/bin/sh".into(), &hook.environment, hook.folder.as_ref());
    Ok(command.args(["-c", &hook.script]).stdout(log.try_clone()?).stderr(log).spawn()?.id() as Pid)
}

/// Those that were started are in `started` even if another could not be. `mark` tells the job's processes from others.
pub fn job(
    spec: &Spec,
    channel: &Channel,
    mark: &str,
    chaos: Option<&Chaos>,
    started: &mut Vec<Started>,
) -> io::Result<()> {
    let hosts = if spec.hosts.runs_on_each { &spec.hosts.names[..] } else { &[] };
    let Some(copies) = spec.job.ranks.or(Some(hosts.len() as u32).filter(|&count| count > 0)) else {
        let job = Job { environment: environment(spec, channel, mark), ..spec.job.clone() };
        started.push(spec.vigil.map_or_else(|| start(&job, spec.pty, chaos), |vigil| start_as_if_alone(&job, vigil))?);
        return Ok(());
    };
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let master = hosts.first().and_then(|host| host.rsplit('@').next()).unwrap_or("127.0.0.1");
    let per_host = copies.div_ceil(hosts.len().max(1) as u32);
    for copy in 0..copies {
        let mut job = Job { environment: environment(spec, channel, mark), ..spec.job.clone() };
        let mut set = |names: &[&str], value: &dyn ToString| {
            job.environment.extend(names.iter().map(|&name| (name.to_owned(), OsText::new(value.to_string()))));
        };
        let (node, nodes) = (copy / per_host, copies.div_ceil(per_host));
        set(&["MASTER_ADDR"], &master);
        set(&["MASTER_PORT"], &port);
        if spec.job.ranks.is_some() {
            set(&["RANK", "ROLE_RANK"], &copy);
            set(&["WORLD_SIZE", "ROLE_WORLD_SIZE"], &copies);
            set(&["LOCAL_RANK"], &(copy % per_host));
            set(&["LOCAL_WORLD_SIZE"], &per_host.min(copies - node * per_host));
            set(&["GROUP_RANK"], &node);
            set(&["GROUP_WORLD_SIZE"], &nodes);
        } else {
            // torchrun takes the defaults of its flags from these.
            set(&["PET_MASTER_ADDR"], &master);
            set(&["PET_MASTER_PORT"], &port);
            set(&["NODE_RANK", "PET_NODE_RANK"], &node);
            set(&["NNODES", "PET_NNODES"], &nodes);
        }
        let ticket = hosts.get(node as usize).map(|host| (host, format!("{mark} {copy}")));
        if let Some((host, ticket)) = &ticket {
            set(&[origin::TICKET], ticket);
            job.folder = job.folder.or_else(|| std::env::current_dir().ok().map(OsText::new));
            let mut line = remote::command_line(&spec.hosts.via, host, &spec.hosts.program.clone().unwrap_or_default());
            line.extend(Role::JobCopy.arguments(&job));
            job = Job { command: line.into_iter().map(OsText::new).collect(), ..Job::default() };
        }
        let (rank, ticket) = (spec.job.ranks.map(|_| copy), ticket.map(|(_, ticket)| ticket));
        started.push(Started { rank, ticket, ..start(&job, spec.pty, chaos)? });
    }
    Ok(())
}

/// The job's own variables, and those through which it is watched.
fn environment(spec: &Spec, channel: &Channel, mark: &str) -> Vec<(String, OsText)> {
    let given = |name: &str| {
        let for_job = spec.job.environment.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.to_os_string());
        for_job.or_else(|| std::env::var_os(name).filter(|_| !spec.hosts.runs_on_each))
    };
    let mut added: Vec<(&str, OsString)> = vec![
        ("HANGDOG_CHANNEL", channel.folder().into()),
        ("HANGDOG_BEAT", channel.beat_pipe().into()),
        ("HANGDOG_HOST", hangdog_sys::proc::hostname().into()),
        (origin::MARK, mark.into()),
    ];
    added.extend((!spec.hosts.names.is_empty()).then(|| (origin::MARK_FOR_OPEN_MPI, mark.into())));
    let then = |vigil: Vigil| if vigil.then == Then::FailTest { "fail-test" } else { "report" };
    added.extend(spec.vigil.map(|vigil| (WATCH_VARIABLE, then(vigil).into())));
    if spec.shim {
        let mut path = channel.shim_folder().into_os_string();
        if let Some(own) = given("PYTHONPATH").filter(|own| !own.is_empty()) {
            path.extend([":".into(), own]);
        }
        added.push(("PYTHONPATH", path));
    }
    added.extend(mpi::library_for(spec).into_iter().flat_map(|library| mpi::variables(&library, spec, &given)));
    let added = added.into_iter().map(|(name, value)| (name.to_owned(), OsText::new(value)));
    spec.job.environment.iter().cloned().chain(added).collect()
}

fn start(job: &Job, has_terminal: bool, chaos: Option<&Chaos>) -> io::Result<Started> {
    let (program, arguments) = job.command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let mut command = command(program.to_os_string(), &job.environment, job.folder.as_ref());
    // It would make the job's pytest look like one that a test has started.
    command.args(arguments.iter().map(OsText::to_os_string)).env_remove("PYTEST_CURRENT_TEST");
    let outputs = if has_terminal {
        let (ours, theirs) = terminal()?;
        command.stdout(theirs.try_clone()?).stderr(theirs);
        vec![(Stream::Stdout, ours)]
    } else {
        let ((out, their_out), (err, their_err)) = (io::pipe()?, io::pipe()?);
        command.env(OUTPUT_VARIABLE, pipe_numbers([out.as_fd(), err.as_fd()])).stdout(their_out).stderr(their_err);
        vec![(Stream::Stdout, out.into()), (Stream::Stderr, err.into())]
    };
    chaos.inspect(|chaos| chaos.prepare(&mut command));
    let name = program.to_os_string();
    let child = command
        .spawn()
        .map_err(|error| io::Error::new(error.kind(), format!("{name:?} could not be started: {error}")))?;
    Ok(Started { pid: child.id() as Pid, rank: None, ticket: None, outputs })
}

/// The job has our own streams and process group, which are those that hangdog was given.
fn start_as_if_alone(job: &Job, vigil: Vigil) -> io::Result<Started> {
    let (program, arguments) = job.command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let (name, mut command) = (program.to_os_string(), Command::new(program.to_os_string()));
    command.args(arguments.iter().map(OsText::to_os_string)).env_remove("PYTEST_CURRENT_TEST");
    command.envs(job.environment.iter().map(|(name, value)| (name, value.to_os_string())));
    let child = vigil.signals.pass_to(&mut command).spawn();
    let child =
        child.map_err(|error| io::Error::new(error.kind(), format!("{name:?} could not be started: {error}")))?;
    Ok(Started { pid: child.id() as Pid, rank: None, ticket: None, outputs: Vec::new() })
}

fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    use rustix::termios::{self, OptionalActions, OutputModes, Winsize};
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&ours)?;
    let theirs = rustix::fs::open(
        pty::ptsname(&ours, Vec::new())?,
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    // Lines are to end as they would on a pipe.
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&theirs, Winsize { ws_row: 24, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 })?;
    Ok((ours, theirs))
}

/// Becomes a prefix of one copy of a job, with the job's variables in its own environment.
pub fn become_copy(job: &Job) -> io::Result<u8> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["rank", "--"]).args(job.command.iter().map(OsText::to_os_string));
    command.envs(job.environment.iter().map(|(name, value)| (name, value.to_os_string())));
    for list in ["PYTHONPATH", "LD_PRELOAD"] {
        let ours = job.environment.iter().rfind(|(name, _)| name == list).map(|(_, path)| path.to_os_string());
        if let Some((ours, own)) = ours.zip(std::env::var_os(list).filter(|own| !own.is_empty())) {
            command.env(list, [ours, own].join(std::ffi::OsStr::new(":")));
        }
    }
    command.env(OUTPUT_VARIABLE, pipe_numbers([io::stdout().as_fd(), io::stderr().as_fd()]));
    // A host that does not share the folder runs the job in the one that it is entered at.
    if let Some(folder) = &job.folder {
        let _ = std::env::set_current_dir(folder.to_os_string());
    }
    Err(command.exec())
}
