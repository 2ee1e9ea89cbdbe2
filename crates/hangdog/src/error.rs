//! Why hangdog itself could not go on: one sentence, a hint, and an exit code.

use crate::console;
use hangdog_model::exit_code;
use hangdog_report::text::{BOLD, plain};
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub const LIMITS_HINT: &str =
    "check the limits of `ulimit -a` and of this control group, and that TMPDIR names a folder with room in it";

#[derive(Clone, Debug)]
pub struct Error {
    pub code: u8,
    message: String,
    pub hint: Option<String>,
}

impl Error {
    /// The user asked for something that cannot be done.
    pub fn usage(message: impl Into<String>) -> Error {
        Error { code: exit_code::USAGE, message: message.into(), hint: None }
    }

    /// hangdog or a hook failed.
    pub fn internal(message: impl Into<String>) -> Error {
        Error { code: exit_code::INTERNAL, ..Error::usage(message) }
    }

    /// `action` is what was being done to the file, such as `write`.
    pub fn cannot(action: &str, file: &std::path::Path, error: std::io::Error) -> Error {
        Error::internal(format!("cannot {action} {}: {error}", file.display()))
    }

    pub fn hint(self, hint: impl Into<String>) -> Error {
        Error { hint: Some(hint.into()), ..self }
    }

    pub fn with_code(self, code: u8) -> Error {
        Error { code, ..self }
    }

    pub fn about(self, subject: &str) -> Error {
        Error { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Prints it, and gives the exit code.
    pub fn report(&self) -> u8 {
        console::say(&format!("{BOLD}error:{BOLD:#} {}", plain(&self.message)));
        if let Some(hint) = &self.hint {
            console::say(&format!("{BOLD}hint:{BOLD:#} {}", plain(hint)));
        }
        self.code
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        use std::io::ErrorKind::{FileTooLarge, OutOfMemory, WouldBlock};
        let is_limit = [FileTooLarge, OutOfMemory, WouldBlock].contains(&error.kind());
        Error { hint: is_limit.then(|| LIMITS_HINT.to_owned()), ..Error::internal(error.to_string()) }
    }
}

/// Reports a panic as any other error. The usual cause is that a thread could not be started.
pub fn report_panic(panic: &std::panic::PanicHookInfo) {
    let (cause, words) = (std::io::Error::last_os_error(), panic.payload_as_str().unwrap_or_default());
    if words.starts_with("failed to spawn thread") {
        Error::internal(format!("a thread could not be started: {cause}")).hint(LIMITS_HINT).report();
    } else {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        Error::internal(format!("hangdog's own code failed at {place}: {words}"))
            .hint("please report this bug")
            .report();
    }
}

impl From<hangdog_record::Error> for Error {
    fn from(error: hangdog_record::Error) -> Error {
        use hangdog_record::Error::*;
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let (plain, hint) = match &error {
            Io { source, .. } if source.kind() == FileTooLarge => (
                Error::internal(error.to_string()),
                "raise `ulimit -f`; `--resume` then continues from what was recorded",
            ),
            Io { source, .. } if [StorageFull, QuotaExceeded].contains(&source.kind()) => (
                Error::internal(error.to_string()),
                "free some space; `--resume` then continues from what was recorded",
            ),
            Io { .. } => (Error::usage(error.to_string()), "choose a folder that you can read and write with --dir"),
            Missing(_) | NoStart(_) => {
                (Error::usage(error.to_string()), "give the path of a record, or the --dir that it was made with")
            }
            Newer { .. } => (Error::usage(error.to_string()), "upgrade hangdog"),
            OtherVersion { .. } => (Error::usage(error.to_string()), "read it with that version, or a later one"),
            Damaged { .. } | TooLong { .. } => {
                (Error::usage(error.to_string()), "delete that line; the others can still be read")
            }
            InUse(_) => (Error::usage(error.to_string()), "wait for it to end, or start a new record"),
        };
        plain.hint(hint)
    }
}
