//! Starts a job's processes.

use super::channel::Channel;
use crate::chaos::Chaos;
use crate::protocol::{Hook, Spec, Stream};
use hangdog_model::{OsText, Pid};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

pub struct Started {
    pub pid: Pid,
    pub rank: Option<u32>,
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

/// Those that were started are in `started` even if another could not be.
pub fn job(spec: &Spec, channel: &Channel, chaos: Option<&Chaos>, started: &mut Vec<Started>) -> io::Result<()> {
    let Some(world_size) = spec.job.ranks else {
        started.push(start(spec, channel, chaos, None, &[])?);
        return Ok(());
    };
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    for rank in 0..world_size {
        let mut variables = vec![("MASTER_ADDR", Ipv4Addr::LOCALHOST.to_string()), ("MASTER_PORT", port.to_string())];
        variables.extend(["RANK", "LOCAL_RANK", "ROLE_RANK"].map(|name| (name, rank.to_string())));
        variables
            .extend(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"].map(|name| (name, world_size.to_string())));
        variables.extend([("GROUP_RANK", "0".to_owned()), ("GROUP_WORLD_SIZE", "1".to_owned())]);
        started.push(start(spec, channel, chaos, Some(rank), &variables)?);
    }
    Ok(())
}

fn start(
    spec: &Spec,
    channel: &Channel,
    chaos: Option<&Chaos>,
    rank: Option<u32>,
    variables: &[(&str, String)],
) -> io::Result<Started> {
    let (program, arguments) =
        spec.job.command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let mut command = command(program.to_os_string(), &spec.job.environment, spec.job.folder.as_ref());
    command.args(arguments.iter().map(OsText::to_os_string)).envs(variables.iter().cloned());
    let given = |name: &str| {
        let for_job = spec.job.environment.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.to_os_string());
        for_job.or_else(|| std::env::var_os(name))
    };
    // On a pipe, Python would keep its last lines in a buffer and lose them when killed.
    if given("PYTHONUNBUFFERED").is_none() {
        command.env("PYTHONUNBUFFERED", "1");
    }
    command.env("HANGDOG_CHANNEL", channel.folder()).env("HANGDOG_BEAT", channel.beat_pipe());
    // It would make the job's pytest look like one that a test has started.
    command.env_remove("PYTEST_CURRENT_TEST");
    if spec.shim {
        let mut path = channel.shim_folder().into_os_string();
        if let Some(own) = given("PYTHONPATH").filter(|own| !own.is_empty()) {
            path.extend([":".into(), own]);
        }
        command.env("PYTHONPATH", path);
    }
    let outputs = if spec.pty {
        let (ours, theirs) = terminal()?;
        command.stdout(theirs.try_clone()?).stderr(theirs);
        vec![(Stream::Stdout, ours)]
    } else {
        let ((out, their_out), (err, their_err)) = (io::pipe()?, io::pipe()?);
        command.stdout(their_out).stderr(their_err);
        vec![(Stream::Stdout, out.into()), (Stream::Stderr, err.into())]
    };
    chaos.inspect(|chaos| chaos.prepare(&mut command));
    let name = program.to_os_string();
    let child = command
        .spawn()
        .map_err(|error| io::Error::new(error.kind(), format!("{name:?} could not be started: {error}")))?;
    Ok(Started { pid: child.id() as Pid, rank, outputs })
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
