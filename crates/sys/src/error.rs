//! Why hangdog itself could not go on: one sentence, a hint, and an exit code.

use hangdog_model::exit_code;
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

    /// A host that cannot be had, which `why` names.
    pub fn unreachable(why: String) -> Error {
        Error::usage(why).hint("each host needs this release of hangdog, at the same path or at --remote-hangdog")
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
