//! The crate's `unsafe` code, each piece behind a safe interface.
#![allow(unsafe_code)]

pub mod mapping;
pub mod mpi;
pub mod peer;
pub mod stall;
pub mod tcp_info;
pub mod uncached;
pub mod vector;
pub mod verbs;

/// The dynamic loader's own words, which name the file.
fn loader_message(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
}

/// Has the C compiler confirm that, with `header`, each expression has the value given.
#[cfg(test)]
fn assert_in_c(header: &str, claims: impl IntoIterator<Item = (String, usize)>) {
    let claim = |(expression, value)| format!("_Static_assert(({expression}) == {value}, \"{expression}\");\n");
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let claims: String = claims.into_iter().map(claim).collect();
    std::fs::write(&source, format!("#include <stddef.h>\n#include <{header}>\n{claims}")).unwrap();
    let compiled = std::process::Command::new("cc").arg("-fsyntax-only").arg(source.path()).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
