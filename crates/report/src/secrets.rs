//! Keeps the secrets on hangdog's command line out of its reports, which get pasted into public issues.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const MASK: &str = "***";
/// A name is a secret's if one of its words ends like this. `MAX_TOKENS` and `TOKENIZERS_PARALLELISM` are not.
const SECRET_ENDINGS: [&str; 10] =
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "CREDENTIAL", "CREDENTIALS", "AUTH", "COOKIE"];
/// A shorter value is a setting, and to mask it wherever it stands would spoil the report.
const SHORTEST_SECRET: usize = 6;

/// The values that have been given to names which look secret, longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

fn is_secret(name: &str) -> bool {
    let name = name.to_uppercase();
    name.split(['_', '-']).any(|word| word != "BYPASS" && SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

impl Secrets {
    /// Finds `NAME=VALUE` and `--name VALUE` in a command line, and in the scripts that are among its words.
    pub fn learn_from_words(&mut self, words: &[String]) {
        for (index, word) in words.iter().enumerate() {
            let mut assignments = word.match_indices('=').map(|(at, _)| (&word[..at], &word[at + 1..]));
            let name = |before: &str| {
                before.rsplit(|it: char| !it.is_alphanumeric() && !"_-".contains(it)).next().map(str::to_owned)
            };
            let inner =
                shell_words::split(word).unwrap_or_else(|_| word.split_whitespace().map(str::to_owned).collect());
            if inner.len() > 1 {
                self.learn_from_words(&inner);
            }
            // A script's assignment ends with its word. One that is a word by itself may have spaces in its value.
            let is_assignment = |before: &str| !before.contains(char::is_whitespace);
            if let Some((_, value)) =
                assignments.find(|(before, _)| is_assignment(before) && name(before).is_some_and(|it| is_secret(&it)))
            {
                self.add(value);
            } else if let Some(value) = words.get(index + 1).filter(|it| word.starts_with("--") && !it.starts_with('-'))
            {
                self.learn(word, value);
            }
        }
    }

    pub fn learn(&mut self, name: &str, value: &str) {
        if is_secret(name) && !name.contains('=') {
            self.add(value);
        }
    }

    /// `--slot-env` and `--factor` give several values at once, and a script may go on after one.
    fn add(&mut self, value: &str) {
        let parts = value.split([',', ';', '&', '|', '"', '\'']).chain([value.trim_end_matches(';')]);
        self.0.extend(parts.filter(|part| part.len() >= SHORTEST_SECRET && !part.starts_with('$')).map(str::to_owned));
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.0.dedup();
    }

    pub fn mask_text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    fn mask_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_value(field)),
            _ => {}
        }
    }

    /// A copy with the secrets masked in all its text. Nothing if there are none to mask.
    pub fn mask<T: Serialize + DeserializeOwned>(&self, data: &T) -> Option<T> {
        let mut value = (!self.0.is_empty()).then(|| serde_json::to_value(data).ok())??;
        self.mask_value(&mut value);
        serde_json::from_value(value).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_it_was_given_and_a_setting_is_not() {
        let masked = |line: &str| {
            let mut secrets = Secrets::default();
            secrets.learn_from_words(&shell_words::split(line).unwrap());
            secrets.mask_text(line)
        };
        assert_eq!(masked("--slot-env=WANDB_API_KEY=abc123,def456"), "--slot-env=WANDB_API_KEY=***");
        assert_eq!(masked(r#"--reset 'export HF_TOKEN="hf abcd"; go'"#), r#"--reset 'export HF_TOKEN="***"; go'"#);
        assert_eq!(masked("-- train --api-key abc123 --name abc456"), "-- train --api-key *** --name abc456");
        let settings = "env MAX_TOKENS=1000000 TOKENIZERS_PARALLELISM=disabled USE_AUTH=1 sh -c 'KEY=$OUTER_KEY go'";
        assert_eq!(masked(settings), settings);
    }
}
