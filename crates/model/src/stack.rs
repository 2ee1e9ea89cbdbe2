//! Call stacks, innermost frame first.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frame {
    pub function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The executable or shared library, for a native frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub python: bool,
    /// The user's own code, as opposed to a runtime or an installed library.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub user: bool,
    /// The text of the line, for the user's own code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Frame {
    /// The function of a frame that stands between a signal's handler and the code that the signal interrupted.
    pub const SIGNAL: &str = "<signal handler called>";

    /// The last part of its file's path, which is the same however each rank has spelt the rest.
    pub fn file_name(&self) -> &str {
        self.file.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    /// `train.py:21`, or the module's name where there is no line.
    pub fn place(&self) -> String {
        let base_name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{}:{line}", base_name(file)),
            (Some(file), None) => base_name(file),
            (None, _) => self.module.as_deref().map(base_name).unwrap_or_default(),
        }
    }

    /// `finish_epoch (train.py:21)`
    pub fn site(&self) -> String {
        match self.place() {
            place if place.is_empty() => self.function.clone(),
            place => format!("{} ({place})", self.function),
        }
    }

    /// The name without its class, which Python gives only from 3.11 on.
    pub fn bare_name(&self) -> &str {
        self.function.rsplit('.').next().unwrap_or_default()
    }

    pub fn is_in(&self, file_suffix: &str) -> bool {
        self.file.as_deref().is_some_and(|file| file.ends_with(file_suffix))
    }
}

/// The innermost frame of the user's own code.
pub fn user_frame(stack: &[Frame]) -> Option<&Frame> {
    stack.iter().find(|frame| frame.user)
}

/// The frame that best says where a thread is.
pub fn telling_frame(stack: &[Frame]) -> Option<&Frame> {
    user_frame(stack)
        .or_else(|| stack.iter().find(|frame| frame.python))
        .or_else(|| stack.iter().find(|frame| !frame.function.starts_with("0x")))
        .or(stack.first())
}

/// The frames below the user's innermost one: the library call that it is making.
pub fn library_call(stack: &[Frame]) -> &[Frame] {
    &stack[..stack.iter().position(|frame| frame.user).unwrap_or(stack.len())]
}

/// The frames that a signal has interrupted, if a thread is in the handler of one.
pub fn interrupted(stack: &[Frame]) -> Option<&[Frame]> {
    Some(&stack[stack.iter().rposition(|frame| frame.function == Frame::SIGNAL)? + 1..])
}
