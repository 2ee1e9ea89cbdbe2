//! hangdog's own words: results on stdout, progress on stderr. A closed stream is no reason to stop.

use anstream::{AutoStream, ColorChoice};
use hangdog_report::text::{self, BOLD, plain};
use hangdog_runner::Message;
use hangdog_sys::error::{Error, LIMITS_HINT, Result};
use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

const ERASE_LINE: &str = "\r\x1b[2K";
const REDRAW: Duration = Duration::from_millis(200);
const FIRST_PLAIN_LINE: Duration = Duration::from_secs(5);
const LONGEST_BETWEEN_PLAIN_LINES: Duration = Duration::from_secs(300);

/// Whether a status line is on the screen.
static HAS_STATUS: Mutex<bool> = Mutex::new(false);

static LOST_OUTPUT: OnceLock<io::Error> = OnceLock::new();

pub fn set_colour(flag: clap::ColorChoice) {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let choice = match flag {
        clap::ColorChoice::Always => ColorChoice::Always,
        clap::ColorChoice::Never => ColorChoice::Never,
        clap::ColorChoice::Auto if is_set("FORCE_COLOR") && !is_set("NO_COLOR") => ColorChoice::Always,
        clap::ColorChoice::Auto => ColorChoice::Auto,
    };
    choice.write_global();
}

/// Writes to stdout, without colour codes unless they are wanted.
pub fn print(text: &str) {
    if let Err(error) = AutoStream::auto(io::stdout().lock()).write_all(for_the_log(text).as_bytes()) {
        note_lost_output(error);
    }
}

/// Keeps an error in writing to stdout for the end, so that the work goes on. A reader that has left is no error.
pub fn note_lost_output(error: io::Error) {
    if error.kind() != io::ErrorKind::BrokenPipe {
        LOST_OUTPUT.get_or_init(|| error);
    }
}

pub fn lost_output() -> Option<Error> {
    LOST_OUTPUT.get().map(cannot_write)
}

fn cannot_write(error: &io::Error) -> Error {
    Error::internal(format!("cannot write to standard output: {error}"))
}

/// Writes to stdout exactly. Since it is usually bound for a file, failing to is an error, unless the reader has left.
pub fn print_document(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(&error)),
        _ => Ok(()),
    }
}

pub fn is_in_github_actions() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

fn for_the_log(text: &str) -> Cow<'_, str> {
    if is_in_github_actions() { hangdog_report::github::defused(text).into() } else { text.into() }
}

/// Writes GitHub's workflow commands, which nothing else that is printed can pass for.
pub fn command_the_runner(lines: &str) {
    write_error(lines, false);
}

fn write_error(text: &str, is_status: bool) {
    let mut has_status = HAS_STATUS.lock().unwrap_or_else(PoisonError::into_inner);
    if std::mem::replace(&mut *has_status, is_status) {
        let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
    }
    let _ = AutoStream::auto(io::stderr().lock()).write_all(text.as_bytes());
}

/// Writes a line to stderr.
pub fn say(line: &str) {
    write_error(&for_the_log(&format!("{line}\n")), false);
}

pub fn warn(text: &str) {
    say(&format!("{BOLD}warning:{BOLD:#} {}", plain(text)));
}

/// Prints an error, and gives its exit code.
pub fn report(error: &Error) -> u8 {
    say(&format!("{BOLD}error:{BOLD:#} {}", plain(&error.to_string())));
    if let Some(hint) = &error.hint {
        say(&format!("{BOLD}hint:{BOLD:#} {}", plain(hint)));
    }
    error.code
}

/// Reports a panic as any other error. The usual cause is that a thread could not be started.
pub fn report_panic(panic: &std::panic::PanicHookInfo) {
    let (cause, words) = (io::Error::last_os_error(), panic.payload_as_str().unwrap_or_default());
    let place = panic.location().map(ToString::to_string).unwrap_or_default();
    report(&if words.starts_with("failed to spawn thread") {
        Error::internal(format!("a thread could not be started: {cause}")).hint(LIMITS_HINT)
    } else {
        Error::internal(format!("hangdog's own code failed at {place}: {words}")).hint("please report this bug")
    });
}

pub fn tell(message: Message) {
    match message {
        Message::Progress(line) => say(&format!("hangdog: {}", plain(line))),
        Message::Warning(line) => warn(line),
        Message::Error(error) => _ = report(error),
        Message::Stall(finding, trial) => say(&text::stall(finding, trial)),
        Message::Hang(finding) => say(&format!("hangdog: {}", text::hang(finding))),
        Message::Found(finding, trial) => {
            say(&format!("{}: {}", text::headline(finding, Some(trial)), plain(&finding.summary)));
        }
    }
}

pub fn clear_status() {
    write_error("", false);
}

fn terminal_width() -> Option<usize> {
    let is_live = io::stderr().is_terminal()
        && std::env::var_os("CI").is_none()
        && std::env::var("TERM").is_ok_and(|term| term != "dumb");
    is_live
        .then(|| rustix::termios::tcgetwinsize(io::stderr()).map_or(80, |size| size.ws_col.into()))
        .map(|width| if width < 20 { 80 } else { width })
}

/// Shows `status` while `work` runs: on a terminal as a live line, if `may_redraw`; else as a plain line now and then.
pub fn with_status<T>(may_redraw: bool, status: impl Fn() -> Option<String> + Send, work: impl FnOnce() -> T) -> T {
    let (finished, until_finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (mut next_plain, mut interval) = (Instant::now() + FIRST_PLAIN_LINE, 2 * FIRST_PLAIN_LINE);
            while until_finished.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                if let Some(width) = terminal_width().filter(|_| may_redraw) {
                    write_error(
                        &plain(&status().unwrap_or_default()).chars().take(width - 1).collect::<String>(),
                        true,
                    );
                } else if let Some(line) = (Instant::now() >= next_plain).then(&status).flatten() {
                    say(&format!("hangdog: {}", plain(&line)));
                    interval = (2 * interval).min(LONGEST_BETWEEN_PLAIN_LINES);
                    next_plain = Instant::now() + interval;
                }
            }
            clear_status();
        });
        let _ends_status = finished;
        work()
    })
}

/// A document as JSON, with every control character escaped and with nothing that a CI runner obeys.
pub fn json(document: &impl serde::Serialize) -> String {
    let (pretty, mut text) = (serde_json::to_string_pretty(document).unwrap_or_default(), String::new());
    for c in pretty.chars() {
        if c.is_control() && c != '\n' { text += &format!("\\u{:04x}", c as u32) } else { text.push(c) }
    }
    text.replace("##[", "##\\u005b") + "\n"
}
