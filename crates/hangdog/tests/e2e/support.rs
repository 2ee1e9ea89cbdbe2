//! A scratch folder to run hangdog in, and ways to wait for a condition.

use serde_json::Value;
use std::cell::Cell;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub const HANGDOG: &str = env!("CARGO_BIN_EXE_hangdog");
pub const MPIRUN: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
    --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo";
pub const TORCHRUN: &str = "python3 -m torch.distributed.run --nnodes 1 \
    --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1";
pub const FORMATS: [&str; 6] = ["text", "json", "markdown", "html", "junit", "trace"];
/// Reached only when something is wrong. A whole page of recipes must fit in it, on a loaded machine.
const DEADLINE: Duration = Duration::from_secs(720);
const MARKER: &str = "HANGDOG_TEST_FOLDER";

pub fn jobs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/jobs")
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        match found() {
            Some(value) => return value,
            None if Instant::now() > deadline => panic!("gave up waiting for {what}"),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn signal(pid: impl TryInto<i32>, signal: rustix::process::Signal) {
    let pid = pid.try_into().ok().and_then(rustix::process::Pid::from_raw).unwrap();
    let _ = rustix::process::kill_process(pid, signal);
}

pub fn state(pid: i32) -> Option<char> {
    hangdog_sys::proc::stat(pid).map(|stat| stat.state)
}

/// Splits at spaces, except within single quotes. `JOBS` stands for the folder of test jobs.
pub fn words(line: &str) -> Vec<String> {
    let parts = line.split('\'').enumerate();
    let words =
        parts.flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
    words.map(|word| word.replace("JOBS", jobs().to_str().unwrap())).collect()
}

/// Whatever is started in it is ended when it is dropped.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        Scratch(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env(MARKER, self.0.path()).stdin(Stdio::null());
        command.env("GLOO_SOCKET_IFNAME", "lo").env("PYTHONDONTWRITEBYTECODE", "1").env("NO_COLOR", "1");
        command.env_remove("GITHUB_ACTIONS").env_remove("PYTHONUNBUFFERED");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn hangdog(&self, line: &str) -> Command {
        let mut command = self.command(HANGDOG);
        command.args(words(line));
        command
    }

    /// Runs hangdog to its end.
    pub fn run(&self, line: &str) -> Finished {
        Finished::of(self.hangdog(line).spawn().unwrap())
    }

    /// Starts another program. `HANGDOG` stands for hangdog's path.
    pub fn start(&self, line: &str) -> Child {
        let words = Vec::from_iter(words(line).iter().map(|word| word.replace("HANGDOG ", &format!("{HANGDOG} "))));
        let mut words = words.iter().map(|word| if word == "HANGDOG" { HANGDOG } else { word });
        self.command(words.next().unwrap()).args(words).spawn().unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    /// A healthy job would also pass if nobody had looked at it.
    #[track_caller]
    pub fn assert_examined(&self) {
        assert!(self.trials()[0]["examinations"].as_u64() > Some(0), "it passed without being examined");
    }

    /// Runs another program, which must succeed.
    pub fn prepare(&self, line: &str) {
        let words = words(line);
        let output =
            self.command(&words[0]).args(&words[1..]).output().unwrap_or_else(|error| panic!("{line}: {error}"));
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// The living processes that were started here, by whatever ancestor.
    pub fn processes(&self) -> Vec<i32> {
        let marker = format!("{MARKER}={}\0", self.0.path().display());
        let pids =
            fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|pid| {
            hangdog_sys::proc::read_text(format!("/proc/{pid}/environ")).is_some_and(|text| text.contains(&marker))
        })
        .collect()
    }

    /// The events of the latest record.
    pub fn events(&self) -> Vec<Value> {
        self.read(".hangdog/latest/events.jsonl").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn trials(&self) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["event"] == "trial").collect()
    }

    /// With `SAVE_SCENES` set, makes the scene of the latest job a test case of the judge, named after this test.
    pub fn save_scene(&self) {
        thread_local!(static SAVED: Cell<u32> = const { Cell::new(0) });
        // A job can end before its first examination does.
        let has_scene =
            ["scene", "acquittal"].iter().any(|it| self.path(&format!(".hangdog/latest/trials/1/{it}.json")).exists());
        if std::env::var_os("SAVE_SCENES").is_some() && has_scene {
            SAVED.set(SAVED.get() + 1);
            let test = std::thread::current().name().unwrap().replace("::", "-");
            let name = if SAVED.get() == 1 { test } else { format!("{test}-{}", SAVED.get()) };
            self.prepare(&format!("JOBS/../../../judge/tests/scenes/add {name} .hangdog/latest/trials/1"));
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|pid| signal(pid, rustix::process::Signal::KILL));
    }
}

#[derive(Debug)]
pub struct Finished {
    /// Nothing if it was killed.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(Output { status, stdout, stderr }: Output) -> Finished {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Finished { code: status.code(), stdout: text(&stdout), stderr: text(&stderr) }
    }
}

impl Finished {
    pub fn of(child: Child) -> Finished {
        let waiter = std::thread::spawn(|| child.wait_with_output().unwrap());
        wait_until("hangdog to end", || waiter.is_finished());
        waiter.join().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Finished {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Finished {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }
}

/// Builds `JOBS/NAME.c` as `./NAME`, where the job's command line starts or ends with that.
pub fn build_for(scratch: &Scratch, job: &str, flags: &str) {
    for name in job.split_whitespace().filter_map(|word| word.strip_prefix("./")) {
        let compiler = ["openmpi", "mpich"]
            .into_iter()
            .find(|mpi| job.contains(mpi))
            .map_or("cc".to_owned(), |mpi| format!("mpicc.{mpi}"));
        scratch.prepare(&format!("{compiler} {flags} -pthread -o {name} JOBS/{name}.c"));
    }
}

/// A child of this process's cgroup, in the version 1 hierarchy of `controller`. Needs root.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new(controller: &str, scratch: &Scratch) -> Cgroup {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = groups
            .lines()
            .find_map(|line| line.split_once(&format!(":{controller}:")))
            .expect("a cgroup v1 hierarchy")
            .1;
        let name = format!("hangdog{}", scratch.0.path().file_name().unwrap().display());
        let folder = PathBuf::from(format!("/sys/fs/cgroup/{controller}{own}/{name}"));
        fs::create_dir(&folder).unwrap();
        Cgroup(folder)
    }

    pub fn set(&self, file: &str, value: &str) {
        fs::write(self.0.join(file), value).unwrap();
    }

    /// A command line that runs `job` inside it.
    pub fn around(&self, job: &str) -> String {
        format!("sh -c 'echo $$ > {}/cgroup.procs && exec {job}'", self.0.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.0.join("freezer.state"), "THAWED");
        let deadline = Instant::now() + Duration::from_secs(10);
        while fs::remove_dir(&self.0).is_err() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
