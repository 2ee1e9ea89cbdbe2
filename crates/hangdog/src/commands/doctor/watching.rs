//! What can be seen of a job here. Stacks are tried on real processes, started for the purpose.

use super::Seen;
use hangdog_model::inventory::Health;
use hangdog_model::{Pid, Scene};
use hangdog_probe::SceneReader;
use hangdog_sys::proc;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

/// It imports neither library, since that takes seconds.
const PYTHON: &str = "
import importlib.util, platform, sys
found = [name for name in ('torch', 'pytest') if importlib.util.find_spec(name)]
print('Python', platform.python_version(), *(['with', ' and '.join(found)] if found else []), flush=True)
sys.stdin.read()
";

/// `command` must print a line and then wait for its input to end. Gives that line, and what was seen of it.
fn examine(command: &mut Command) -> io::Result<(String, Scene)> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut line, pid) = (String::new(), child.id() as Pid);
    let read = child.stdout.take().map(|output| BufReader::new(output.take(1000)).read_line(&mut line));
    let (own, mut reader) = (std::process::id() as Pid, SceneReader::default());
    // A version manager's shim may start the real interpreter as its child.
    let tree = [vec![(pid, own)], proc::descendants(pid)].concat();
    let (mut scene, _) = reader.examine(&tree, &|_| Default::default(), &|| 0.0);
    // Taking stacks for incomplete has them read again through ptrace.
    scene.processes.iter_mut().flat_map(|process| &mut process.threads).for_each(|thread| thread.stack_is_cut = true);
    reader.complete_stacks(&mut scene, |_| true);
    drop(reader);
    let _ = child.kill();
    child.wait()?;
    read.transpose()?;
    Ok((line.trim().to_owned(), scene))
}

fn blind(scene: &Scene, fallback: &str) -> Option<Seen> {
    let spot = scene.blind_spots.first()?;
    let (found, remedy) = spot.split_once("; ").unwrap_or((spot, fallback));
    Some(Seen::but(Health::Limited, found, remedy))
}

pub fn ptrace() -> Seen {
    const REMEDY: &str = "run hangdog with CAP_SYS_PTRACE, and see that /proc is mounted";
    match examine(Command::new("/bin/sh").args(["-c", "echo; read line"])) {
        Ok((_, scene)) if let Some(seen) = blind(&scene, REMEDY) => seen,
        Ok((_, scene)) if scene.threads().any(|(_, thread)| !thread.stack.is_empty()) => {
            Seen::ok(format!("a child's stack was read, on Linux {}", proc::kernel_release()))
        }
        Ok(_) => Seen::but(Health::Limited, "a child's stack could not be read", REMEDY),
        Err(error) => Seen::but(Health::Broken, format!("/bin/sh cannot be started: {error}"), "install a shell"),
    }
}

/// `inspect` is no ancestor of its job, which is what Yama asks for.
pub fn inspect() -> Seen {
    const CAP_SYS_PTRACE: u32 = 19;
    let status = proc::read_text("/proc/self/status").unwrap_or_default();
    let capabilities = proc::field(&status, "CapEff").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    let is_capable = capabilities.is_some_and(|mask| mask >> CAP_SYS_PTRACE & 1 == 1);
    let found = |scope| format!("kernel.yama.ptrace_scope={scope} hides the stacks of jobs that hangdog did not start");
    match proc::read_text("/proc/sys/kernel/yama/ptrace_scope").as_deref().map(str::trim) {
        Some("3") => Seen::but(Health::Limited, found("3"), "set it lower, and reboot"),
        Some(scope @ ("1" | "2")) if !is_capable => {
            Seen::but(Health::Limited, found(scope), "use sudo, or run `sysctl kernel.yama.ptrace_scope=0`")
        }
        _ => Seen::ok("Yama does not bar the reading of jobs that hangdog did not start"),
    }
}

pub fn cgroups() -> Seen {
    let counts = |controller, files: &[&str], key| {
        let groups = proc::cgroups(std::process::id() as Pid, controller);
        let above = groups.iter().flat_map(|group| group.ancestors()).filter(|up| up.starts_with(proc::CGROUP_ROOT));
        let mut texts = above.flat_map(|group| files.iter().filter_map(|file| proc::read_text(group.join(file))));
        texts.any(|text| proc::number(&text, key).is_some())
    };
    let kills = counts("memory", &["memory.oom_control", "memory.events"], "oom_kill");
    let lacks = match (kills, counts("cpu", &["cpu.stat"], "nr_throttled")) {
        (true, true) => return Seen::ok("kills for memory and CPU throttling are counted"),
        (true, false) => "CPU throttling is not counted, which matters only under a quota",
        (false, true) => "kills for memory are counted only for the whole machine",
        (false, false) => "neither kills for memory nor CPU throttling are counted for this group",
    };
    Seen::but(
        Health::Limited,
        lacks,
        "mount /sys/fs/cgroup, read-only if you like, with the memory and cpu controllers",
    )
}

pub fn python(program: &Path) -> Seen {
    const REMEDY: &str = "use a released CPython, built with the GIL";
    let name = program.display();
    match examine(Command::new(program).args(["-c", PYTHON])) {
        Err(error) => Seen::but(
            Health::Absent,
            format!("{name} cannot be started: {}", error.kind()),
            "only Python jobs need it; name yours with --python",
        ),
        Ok((version, _)) if !version.starts_with("Python ") => {
            Seen::but(Health::Limited, format!("{name} did not run as Python 3 does"), "name another with --python")
        }
        Ok((version, scene)) if scene.threads().any(|(_, thread)| thread.stack.iter().any(|frame| frame.python)) => {
            Seen::ok(format!("{version}: its stack was read"))
        }
        Ok((version, scene)) => blind(&scene, REMEDY)
            .unwrap_or_else(|| Seen::but(Health::Limited, format!("{version}: its stack could not be read"), REMEDY)),
    }
}
