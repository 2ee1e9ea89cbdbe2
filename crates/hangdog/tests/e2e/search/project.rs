//! A folder to search in, and what came of a search.

use crate::support::{Finished, HANGDOG, Scratch, signal, wait_until};
use rustix::process::Signal;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

/// `every N KEY` succeeds on each Nth call with that key.
const EVERY: &str = r#"every() {
    calls=0; [ -f "$COUNTS/$2" ] && read calls < "$COUNTS/$2"
    echo $((calls + 1)) > "$COUNTS/$2"; [ $(((calls + 1) % $1)) = 0 ]
}
"#;

/// Each commit's file `n` holds its number. From commit `$1` on, every second run fails.
pub const FLAKY_FROM: &str = r#"read n < n; if [ $n -ge $1 ] && every 2 $n; then exit 1; fi"#;

pub struct Project {
    outer: Scratch,
    pub folder: PathBuf,
}

impl Finished {
    #[track_caller]
    pub fn answer(&self, outcome: &str, code: i32) -> Value {
        let answer = self.json()["answer"].take();
        assert_eq!((answer["outcome"].as_str(), self.code), (Some(outcome), Some(code)), "{answer:#}\n{}", self.stderr);
        answer
    }

    #[track_caller]
    pub fn assert_refused(&self, cause: &str) {
        assert!(
            self.code == Some(2) && self.stderr.contains(cause) && self.stderr.contains("hint:"),
            "{}",
            self.stderr
        );
    }
}

#[track_caller]
pub fn assert_mentions(value: &Value, text: &str) {
    assert!(value.to_string().contains(text), "no `{text}` in {value:#}");
}

impl Project {
    pub fn new() -> Project {
        let outer = Scratch::new();
        let folder = outer.path("").canonicalize().unwrap().join("my project");
        [&folder, &outer.path("counts")].iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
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
        self.folder.with_file_name(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = self.folder.join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.outer.command(program);
        let own = Path::new(HANGDOG).parent().unwrap();
        command.env("PATH", format!("{}:{}", own.display(), std::env::var("PATH").unwrap()));
        command.current_dir(&self.folder).env("COUNTS", self.outside("counts"));
        command
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CEILING_DIRECTORIES", self.outer.path(""));
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.invalid");
        }
        command
    }

    pub fn try_sh(&self, script: &str) -> Finished {
        Finished::of(self.command("sh").args(["-ec", script]).spawn().unwrap())
    }

    /// For a script that has a time limit of its own.
    pub fn try_sh_for_long(&self, script: &str) -> Finished {
        self.command("sh").args(["-ec", script]).output().unwrap().into()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let ran = self.try_sh(script);
        assert_eq!(ran.code, Some(0), "{script}\n{}", ran.stderr);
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
        command.spawn().unwrap()
    }

    pub fn hangdog(&self, line: &str) -> Finished {
        Finished::of(self.start(line))
    }

    /// Signals a search once its job has made the file `$COUNTS/stuck`, and lets later runs pass that point.
    pub fn signal_when_stuck(&self, line: &str, which: Signal) -> Finished {
        let mut search = self.start(line);
        wait_until("the job to get stuck", || {
            assert!(search.try_wait().unwrap().is_none(), "the search ended first");
            self.outer.path("counts/stuck").exists()
        });
        signal(search.id(), which);
        Finished::of(search)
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
