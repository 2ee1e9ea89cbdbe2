//! Writing commands that a user can paste into a shell.

use hangdog_model::OsText;
use std::ffi::OsStr;

pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+=.,/:@%".contains(byte);
    match word.to_str() {
        Some(text) if !text.is_empty() && word.as_encoded_bytes().iter().all(is_plain) => text.to_owned(),
        Some(text) if hangdog_report::text::plain(text) == text => format!("'{}'", text.replace('\'', r"'\''")),
        // Spelt out, so that printing the command neither alters it nor steers the terminal.
        _ => {
            let spell = |&byte: &u8| match byte {
                b'\n' => r"\n".to_owned(),
                b' '..=b'~' if !br"%\'-".contains(&byte) => char::from(byte).to_string(),
                _ => format!("\\{byte:03o}"),
            };
            format!("\"$(printf '{}')\"", word.as_encoded_bytes().iter().map(spell).collect::<String>())
        }
    }
}

pub fn command(environment: &[(String, OsText)], words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let settings = environment.iter().map(|(name, value)| format!("{name}={}", quoted(value.to_os_string())));
    let needs_env = environment.iter().any(|(name, _)| name.contains(['-', '.']));
    let settings = needs_env.then(|| "env".to_owned()).into_iter().chain(settings);
    settings.chain(words.into_iter().map(quoted)).collect::<Vec<_>>().join(" ")
}

pub fn hook(script: &str, environment: &[(String, OsText)]) -> String {
    command(environment, ["sh", "-c", script])
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn a_shell_reads_each_word_back_as_it_was() {
        for word in
            [&b"plain"[..], b"", b"it's $HOME `x` * \\", b"-a\n\x1b[31m 100%\t'", b"caf\xe9"].map(OsStr::from_bytes)
        {
            let line = command(&[], ["printf".as_ref(), "%s".as_ref(), word]);
            assert_eq!(hangdog_report::text::plain(&line), line);
            assert_eq!(std::process::Command::new("sh").args(["-c", &line]).output().unwrap().stdout, word.as_bytes());
        }
    }
}
