//! A mistake gets one sentence and a hint, before any trial runs.

use crate::support::Scratch;

#[test]
fn each_mistake_is_named_before_anything_runs() {
    let scratch = Scratch::new();
    scratch.write("script.py", "");
    for (line, named) in [
        ("run -- no-such-program", "`no-such-program` was not found"),
        ("run -- ./script.py", "is not executable"),
        ("run -- 'touch ran'", "was not found"),
        ("run --patience 5 -- touch ran", "--patience: `5` has no unit"),
        ("run --timeout 5M -- touch ran", "--timeout: `5M` is not a duration"),
        ("run --progress step( -- touch ran", "unclosed group"),
        ("run --collect a/*** -- touch ran", "is not a glob"),
        ("run --dir script.py/records -- touch ran", "script.py/records"),
        ("run --dir /proc/sys -- touch ran", "/proc/sys"),
        ("run -n 0 -- touch ran", "--max-trials"),
        ("run --jobs 257 -- touch ran", "not in 1..=256"),
        ("run --ranks 4097 -- touch ran", "not in 1..=4096"),
        ("run --for 366d -- touch ran", "out of range"),
        ("run --patiense 5s -- touch ran", "--patiense"),
        ("run --jobs 2 --reset true -- touch ran", "other slots"),
        ("run --jobs 3 --slot-env GPU=0,1 -- touch ran", "fewer values"),
        ("run", "<CMD>"),
        ("run -n 2 touch ran", "put -- before the job"),
        ("run --resume", "no record"),
        ("stress --resume", "unexpected argument '--resume'"),
        ("inspect 2147483647", "no process"),
        ("report", "no record"),
    ] {
        let refused = scratch.run(line).exits(2).says(named);
        let lines: Vec<&str> = refused.stderr.lines().collect();
        assert!(
            matches!(lines[..], [error, hint] if error.starts_with("error: ") && hint.starts_with("hint: ")),
            "{lines:?}"
        );
        assert!(
            refused.stdout.is_empty() && !scratch.path("ran").exists() && !scratch.path(".hangdog").exists(),
            "{line}"
        );
    }
}

#[test]
fn a_job_that_cannot_start_is_no_sample() {
    let scratch = Scratch::new();
    scratch.write("job", "#!/no/such/interpreter\n");
    scratch.prepare("chmod +x job");
    scratch.run("run -n 5 -- ./job").exits(2).says("could not be started");
    assert!(scratch.trials().is_empty());
}
