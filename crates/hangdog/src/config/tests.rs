use super::*;
use crate::fuzz;
use proptest::prelude::*;

const SAMPLE: &str = include_str!("../../tests/records/0.1.0/hangdog.toml");

fn expanded(file: &[u8], verb: &str) -> Result<Vec<OsString>> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, file).unwrap();
    let words = [verb, "--profile", "nightly", "--config", saved.path().to_str().unwrap()];
    expand(words.map(OsString::from).into()).map(|expanded| expanded.arguments)
}

proptest! {
    #![proptest_config(fuzz::cases(48))]

    #[test]
    fn any_file_gives_a_command_line_or_a_mistake(
        file in prop_oneof![1 => any::<Vec<u8>>(), 8 => fuzz::damaged(SAMPLE.as_bytes())],
        verb in prop::sample::select(&["run", "hunt", "stress", "report"][..]),
    ) {
        if let Err(error) = expanded(&file, verb).and_then(|arguments| cli::parse(&arguments)) {
            prop_assert_eq!(error.code, hangdog_model::exit_code::USAGE, "{}", error);
        }
    }

    #[test]
    fn any_words_reach_the_job_and_its_hooks_unchanged(words in prop::collection::vec("[^\0\u{7f}]{0,12}", 1..4)) {
        // A JSON string is a TOML string too.
        let (list, first) = (serde_json::json!(words), serde_json::json!(words[0]));
        let file = format!("[profile.nightly]\ncommand = {list}\nreset = {first}");
        let expected = ["run".to_owned(), format!("--reset={}", words[0]), "--".to_owned()].into_iter().chain(words);
        prop_assert_eq!(expanded(file.as_bytes(), "run").unwrap(), Vec::from_iter(expected.map(OsString::from)));
    }
}

#[test]
fn endless_nesting_and_inheritance_are_refused() {
    let nested = format!("[profile.nightly]\nignore = {}", "[".repeat(500_000));
    assert!(expanded(nested.as_bytes(), "run").unwrap_err().to_string().contains("line 2"));
    let heirs = (0..200).map(|heir| format!("p{heir}.inherits = 'p{}'\n", heir + 1));
    let chain = format!("[profile]\nnightly.inherits = 'p0'\n{}", String::from_iter(heirs));
    assert!(expanded(chain.as_bytes(), "run").unwrap_err().to_string().contains("100 profiles deep"));
}
