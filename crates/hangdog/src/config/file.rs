//! Finds `hangdog.toml`, and reads it into profiles whose settings know their lines.

use hangdog_sys::error::{Error, Result};
use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const NAME: &str = "hangdog.toml";
const MOST_BYTES: u64 = 1 << 20;
/// A table that only groups keys for the eye.
pub const HOOKS: &str = "hooks";
pub const INHERITS: &str = "inherits";

#[derive(Clone, Debug)]
pub enum Value {
    Switch(bool),
    Text(String),
    List(Vec<String>),
    /// Names, each with one value or several.
    Table(Vec<(String, Vec<String>)>),
}

#[derive(Clone, Debug)]
pub struct Setting {
    /// With hyphens for underscores.
    pub key: String,
    pub value: Value,
    pub line: usize,
    /// The one verb that it is for, if it is in that verb's table.
    pub verb: Option<String>,
}

pub struct Profile {
    pub name: String,
    pub settings: Vec<Setting>,
}

pub struct File {
    pub path: PathBuf,
    pub profiles: Vec<Profile>,
    line_starts: Vec<usize>,
}

/// In the current folder or one above it, no further up than the top of the repository.
pub fn find() -> Result<PathBuf> {
    let here = std::env::current_dir()?;
    for folder in here.ancestors() {
        if folder.join(NAME).exists() {
            return Ok(if folder == here { NAME.into() } else { folder.join(NAME) });
        } else if folder.join(".git").exists() {
            break;
        }
    }
    Err(Error::usage(format!("there is no {NAME} here or in the folders above")).hint("name the file with --config"))
}

/// The likeliest thing that was meant.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let likeness = |name: &str| {
        let is_part = name.split('-').any(|word| word == given);
        strsim::normalized_damerau_levenshtein(&given.to_lowercase(), name).max(if is_part { 0.6 } else { 0.0 })
    };
    let likely = known.into_iter().filter(|name| given.len() < 100 && likeness(name) >= 0.55);
    likely.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).map(|name| format!("did you mean `{name}`?"))
}

fn in_order<'t, 'i>(table: &'t DeTable<'i>) -> Vec<(&'t str, usize, &'t Spanned<DeValue<'i>>)> {
    let mut entries = Vec::from_iter(table.iter().map(|(key, value)| (&**key.get_ref(), key.span().start, value)));
    entries.sort_by_key(|entry| entry.1);
    entries
}

impl File {
    /// `verbs` are the names that a profile's own tables may have.
    pub fn read(path: &Path, verbs: &[&str]) -> Result<File> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(Error::usage(format!("{} is larger than 1 MiB", path.display()))
                .hint("a profile holds flags; long lists go in files of their own"));
        }
        // This follows a byte-order mark, UTF-16's too. A hook of several lines must not keep its carriage returns.
        let (text, _, is_undecodable) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let mut file = File { path: path.to_owned(), profiles: Vec::new(), line_starts };
        if let Some(at) = text.find('\u{fffd}').filter(|_| is_undecodable) {
            return Err(file.refuse(file.line(at), "this is not UTF-8 text").hint("save the file as UTF-8"));
        }
        let top = DeTable::parse(&text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            // A curly quote or a no-break space is hard to see.
            let odd = text.get(at..).unwrap_or_default().chars().take_while(|&c| c != '\n').find(|c| !c.is_ascii());
            let hint = match odd {
                Some(odd) => {
                    format!("the line holds U+{:04X}; TOML needs plain spaces and straight quotes", odd as u32)
                }
                None => "the file is TOML, in which text and durations stand in quotes".to_owned(),
            };
            file.refuse(file.line(at), error.message()).hint(hint)
        })?;
        for (key, at, value) in in_order(top.get_ref()) {
            let Some(profiles) = value.get_ref().as_table().filter(|_| key == "profile") else {
                let hint = suggestion(key, ["profile"]).filter(|_| key != "profile");
                return Err(file
                    .refuse(file.line(at), &format!("unknown key `{key}`"))
                    .hint(hint.unwrap_or("settings go under a heading such as [profile.nightly]".into())));
            };
            for (name, at, value) in in_order(profiles) {
                let table = value.get_ref().as_table().ok_or_else(|| {
                    file.refuse(file.line(at), &format!("`{name}` is in no profile"))
                        .hint("name it, as in [profile.nightly]")
                })?;
                let settings = file.settings(table, None, verbs)?;
                file.check_no_repeats(&settings)?;
                file.profiles.push(Profile { name: name.to_owned(), settings });
            }
        }
        Ok(file)
    }

    /// TOML itself takes `max-trials` and `max_trials`, or `reset` and `hooks.reset`, for two keys.
    fn check_no_repeats(&self, settings: &[Setting]) -> Result<()> {
        let mut lines = HashMap::new();
        for Setting { key, line, verb, .. } in settings {
            if let Some(other) = lines.insert((key, verb), line) {
                return Err(self
                    .refuse(*line, &format!("`{key}` is also set on line {other}"))
                    .hint("keep one of them"));
            }
        }
        Ok(())
    }

    fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    pub fn refuse(&self, line: usize, problem: &str) -> Error {
        Error::usage(problem).about(&self.place(line))
    }

    pub fn place(&self, line: usize) -> String {
        format!("{}, line {line}", self.path.display())
    }

    fn settings(&self, table: &DeTable, verb: Option<&str>, verbs: &[&str]) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        for (key, at, value) in in_order(table) {
            match value.get_ref().as_table() {
                Some(hooks) if key == HOOKS => settings.extend(self.settings(hooks, verb, &[])?),
                Some(own) if verbs.contains(&key) => settings.extend(self.settings(own, Some(key), &[])?),
                _ => {
                    let (key, verb) = (key.replace('_', "-"), verb.map(str::to_owned));
                    settings.push(Setting { key, value: self.value(value)?, line: self.line(at), verb });
                }
            }
        }
        Ok(settings)
    }

    fn value(&self, value: &Spanned<DeValue>) -> Result<Value> {
        Ok(match value.get_ref() {
            DeValue::Boolean(is_on) => Value::Switch(*is_on),
            DeValue::Array(_) => Value::List(self.words(value)?),
            DeValue::Table(table) => {
                let entry = |(name, _, value): (&str, _, _)| Ok((name.to_owned(), self.words(value)?));
                Value::Table(in_order(table).into_iter().map(entry).collect::<Result<_>>()?)
            }
            _ => Value::Text(self.word(value)?),
        })
    }

    fn words(&self, value: &Spanned<DeValue>) -> Result<Vec<String>> {
        match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| self.word(item)).collect(),
            _ => Ok(vec![self.word(value)?]),
        }
    }

    fn word(&self, value: &Spanned<DeValue>) -> Result<String> {
        let refuse = |problem: &str| self.refuse(self.line(value.span().start), problem);
        match value.get_ref() {
            DeValue::String(text) if text.contains('\0') => Err(refuse("an argument cannot hold a NUL")),
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Boolean(is_on) => Ok(is_on.to_string()),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| refuse("this number is too large")),
            other => Err(refuse(&format!("expected text or a number, and found this {}", other.type_str()))),
        }
    }
}
