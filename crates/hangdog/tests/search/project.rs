//! A folder to search in, and what came of a search.

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// `every N KEY` succeeds on each Nth call with that key.
const EVERY: &str = r#"every() {
    calls=0; [ -f "$COUNTS/$2" ] && read calls < "$COUNTS/$2"
    echo $((calls + 1)) > "$COUNTS/$2"; [ $(((calls + 1) % $1)) = 0 ]
}
"#;

/// Each commit's file `n` holds its number. From commit `$1` on, every second run fails.
pub const FLAKY_FROM: &str = r#"read n < n; if [ $n -ge $1 ] && every 2 $n; then exit 1; fi"#;

pub struct Project {
    outer: TempDir,
    pub folder: PathBuf,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    fn from(output: Output) -> Ran {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ran { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub fn answer(&self, outcome: &str, code: i32) -> Value {
        let answer = self.json()["answer"].take();
        assert_eq!((answer["outcome"].as_str(), self.code), (Some(outcome), code), "{answer:#}\n{}", self.stderr);
        answer
    }

    #[track_caller]
    pub fn assert_refused(&self, cause: &str) {
        assert!(self.code == 2 && self.stderr.contains(cause) && self.stderr.contains("hint:"), "{}", self.stderr);
    }
}

#[track_caller]
pub fn assert_mentions(value: &Value, text: &str) {
    assert!(value.to_string().contains(text), "no `{text}` in {value:#}");
}

impl Project {
    pub fn new() -> Project {
        let outer = tempfile::tempdir().unwrap();
        let folder = outer.path().canonicalize().unwrap().join("my project");
        [&folder, &outer.path().join("counts")].iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
        Project { outer, folder }
    }

    /// Commits numbered from 0, each tagged `cN`. `change` is a script that may change more, given `$n`.
    pub fn with_commits(count: usize, change: &str) -> Project {
        let project = Project::new();
        let commit = format!("echo $n > n; {change}\ngit add -A; git commit -qm \"Step $n\"; git tag c$n");
        project.sh(&format!("git init -qb main; for n in $(seq 0 {}); do {commit}; done", count - 1));
        project
    }

    /// A place beside the project.
    pub fn outside(&self, name: &str) -> String {
        self.outer.path().canonicalize().unwrap().join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = self.folder.join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let own = Path::new(env!("CARGO_BIN_EXE_hangdog")).parent().unwrap();
        command.env("PATH", format!("{}:{}", own.display(), std::env::var("PATH").unwrap()));
        command.current_dir(&self.folder).env("COUNTS", self.outside("counts")).stdin(Stdio::null());
        command
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CEILING_DIRECTORIES", self.outer.path());
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.invalid");
        }
        command
    }

    pub fn try_sh(&self, script: &str) -> Ran {
        Ran::from(self.command("sh").args(["-ec", script]).output().unwrap())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let ran = self.try_sh(script);
        assert_eq!(ran.code, 0, "{script}\n{}", ran.stderr);
        ran.stdout.trim_end().to_owned()
    }

    pub fn commits(&self, revisions: &str) -> Value {
        self.sh(&format!("git rev-parse {revisions}")).lines().collect()
    }

    /// Writes a job beside the project, which `$JOB` then names.
    pub fn job(&self, script: &str) -> &Project {
        std::fs::write(self.outside("job.sh"), format!("{EVERY}{script}\n")).unwrap();
        self
    }

    /// `line` is read by a shell.
    pub fn start(&self, line: &str) -> Child {
        let (verb, rest) = line.split_once(' ').unwrap();
        let mut command = self.command("sh");
        command.args(["-c", &format!("exec hangdog {verb} --json --seed 1 {rest}")]).env("JOB", self.outside("job.sh"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn hangdog(&self, line: &str) -> Ran {
        Ran::from(self.start(line).wait_with_output().unwrap())
    }

    /// Sends `signal` to a search once its job has made the file `$COUNTS/stuck`, and lets later runs pass that point.
    pub fn signal_when_stuck(&self, line: &str, signal: &str) -> Ran {
        let (mut search, start) = (self.start(line), Instant::now());
        while !Path::new(&self.outside("counts/stuck")).exists() {
            assert!(
                search.try_wait().unwrap().is_none() && start.elapsed() < Duration::from_secs(120),
                "the job never got there"
            );
            std::thread::sleep(Duration::from_millis(5));
        }
        self.sh(&format!("kill -{signal} {}", search.id()));
        Ran::from(search.wait_with_output().unwrap())
    }

    /// All that a search must leave as it was.
    pub fn checkout_state(&self) -> String {
        self.sh("git status --porcelain --branch; git rev-parse HEAD; git worktree list; git diff; cat .git/config")
    }
}

/// Makes the job's Nth run wait for `signal_when_stuck`.
pub fn stuck_at_run(run: u32) -> String {
    format!(r#"if every {run} runs && [ ! -e "$COUNTS/stuck" ]; then : > "$COUNTS/stuck"; exec sleep 600; fi"#)
}
