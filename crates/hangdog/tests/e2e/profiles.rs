//! `hangdog.toml`

use crate::support::{Finished, Scratch};
use serde_json::json;

const FILE: &str = r#"# The night's runs
[profile.base]
patience = "2m"
max-trials = 3
until_fail = true
ignore = ["a,b", "^c"]

[profile.night]
inherits = "base"
command = "sh -c 'echo $HANGDOG_TRIAL >> ran'"
hooks.reset = """
echo reset >> ran
"""

[profile.night.factors]
fidelity = ["lofi", "a,b"]
accumulate = [16, 32]

[profile.night.isolate]
max-trials = 50
failing = { fidelity = "lofi", accumulate = 32 }

[profile.collectives]
workloads = ["all-gather"]
sizes = [8, "64K"]
jitter = false
"#;

fn with_file(text: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("hangdog.toml", text);
    scratch
}

fn command(scratch: &Scratch, line: &str) -> Vec<String> {
    shell_words::split(&scratch.run(&format!("--print-command {line}")).exits(0).stdout).unwrap()
}

#[test]
fn a_profile_runs_the_same_however_its_file_was_saved() {
    let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
    for saved in
        [FILE.into(), windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        let scratch = with_file(saved);
        scratch.run("run --profile night").exits(0).says("no use for the profile's factors");
        assert_eq!(scratch.read("ran"), "1\nreset\n2\nreset\n3\n");
    }
}

#[test]
fn keys_become_the_flags_of_whichever_verb_is_run() {
    let scratch = with_file(FILE);
    let isolate = command(&scratch, "isolate --profile night");
    let expected = ["--max-trials=50", "--failing=fidelity=lofi,accumulate=32", r"--factor=fidelity=lofi,a\,b"];
    assert!(expected.iter().all(|word| isolate.contains(&word.to_string())), "{isolate:?}");
    assert!(!isolate.contains(&"--max-trials=3".to_owned()));
    let stress = ["hangdog", "stress", "all-gather", "--sizes=8", "--sizes=64K", "--jitter=off"];
    assert_eq!(command(&scratch, "stress --profile collectives"), stress);
}

#[test]
fn flags_beat_the_file() {
    let scratch = with_file(FILE);
    let run = command(&scratch, "run --profile night -n 9 --ignore d --unset until-fail --unset reset -- true");
    assert_eq!(run, ["hangdog", "run", "-n", "9", "--ignore", "d", "--patience=2m", "--", "true"]);
    let stress = command(&scratch, "stress --profile collectives broadcast --preset expert-parallel --synchronised");
    assert_eq!(stress, ["hangdog", "stress", "broadcast", "--preset", "expert-parallel", "--synchronised"]);
}

#[test]
fn the_file_is_found_from_a_folder_below_it() {
    let scratch = with_file(FILE);
    std::fs::create_dir(scratch.path("below")).unwrap();
    Finished::of(scratch.hangdog("run --profile night").current_dir(scratch.path("below")).spawn().unwrap()).exits(0);
    assert!(scratch.path("below/ran").exists());
}

#[test]
fn a_resumed_record_owes_nothing_to_the_file() {
    let scratch = with_file(FILE);
    let record = scratch.run("run --json --profile night").exits(0).json()["record"].take();
    scratch.run("run -- false").exits(1);
    scratch.write("hangdog.toml", "[profile.night]\ncommand = 'false'");
    let resumed = scratch.run("run --json --resume --profile night -n 4").exits(0).json();
    assert_eq!(json!([resumed["record"], resumed["counts"]["pass"]]), json!([record, 4]));
    std::fs::remove_file(scratch.path("hangdog.toml")).unwrap();
    assert_eq!(scratch.run("run --json --resume -n 5").exits(0).json()["counts"]["pass"], 5);
}

#[test]
fn a_mistake_is_told_with_its_line_and_nothing_runs() {
    let mistakes = [
        ("[profile.a]\r\n\r\npatiense = '3s'", "line 3: unknown key `patiense`", "did you mean `patience`?"),
        ("[profile.a]\n[profile.b.hooks]\nrest = 'x'", "line 3: unknown key `rest`", "`reset`"),
        ("[profile.a.run]\ngood = 'v1'", "line 2: unknown key `good` for `hangdog run`", "--help"),
        ("[profiles.a]", "line 1: unknown key `profiles`", "`profile`"),
        ("[profile.a]\npatience = 30", "line 2: --patience: `30` has no unit", "30s"),
        ("[profile.a]\npatience = 30s", "line 2", "quotes"),
        ("[profile.a]\nhold\u{a0}= true", "line 2", "U+00A0"),
        ("[profile.a]\nhold = 'yes'", "line 2: hold", "true or false"),
        ("[profile.a]\ninherits = 'a'", "line 2", "inherits from itself"),
        ("[profile.a]\ncommand = 'make && ./job'", "line 2: command", "no shell"),
        ("[profile.a]\nreset = 'x'\nhooks.reset = 'y'", "line 3: `reset` is also set on line 2", "keep one"),
        ("[profile.b]", "no profile `a`", "it has b"),
    ];
    for (text, problem, hint) in mistakes {
        let scratch = with_file(text);
        scratch.run("run --profile a").exits(2).says(problem).says(hint);
        assert!(!scratch.path(".hangdog").exists());
    }
    with_file(b"[profile.a]\nreset = 'caf\xe9'").run("run --profile a").exits(2).says("line 2: this is not UTF-8");
    with_file(vec![b'\n'; 2 << 20]).run("run --profile a").exits(2).says("larger than 1 MiB");
}
