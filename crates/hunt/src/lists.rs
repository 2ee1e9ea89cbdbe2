//! Files of items or factors, one a line, as people save them.

use hangdog_sys::error::{Error, Result};
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub const MOST_ITEMS: usize = 10_000;
const MOST_BYTES: u64 = 32 << 20;

/// The lines that are not blank, trimmed, each with its number.
pub fn read_lines(flag: &str, file: &Path) -> Result<Vec<(usize, String)>> {
    let refuse = |problem: String, hint: &str| Error::usage(format!("{flag} {}: {problem}", file.display())).hint(hint);
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| refuse(error.to_string(), "give a text file with one entry a line"))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(refuse(format!("it is larger than {} MiB", MOST_BYTES >> 20), "give a shorter list"));
    }
    // This follows a byte-order mark, UTF-16's too.
    let (text, _, undecodable) = encoding_rs::UTF_8.decode(&bytes);
    let lines = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    let numbered = (1..).zip(lines).filter(|(_, line)| !line.is_empty()).take(MOST_ITEMS + 1);
    let lines: Vec<_> = numbered.map(|(number, line)| (number, line.to_owned())).collect();
    if let Some((number, _)) =
        lines.iter().find(|(_, line)| line.contains('\0') || (undecodable && line.contains('\u{fffd}')))
    {
        return Err(refuse(format!("line {number} is not UTF-8 text"), "save the file as UTF-8"));
    }
    match lines.len() {
        0 => Err(refuse("it is empty".into(), "write one entry a line")),
        1..=MOST_ITEMS => Ok(lines),
        _ => Err(refuse(format!("it has more than {MOST_ITEMS} lines"), "give a shorter list")),
    }
}

/// Leaves alone a file that is already right, since a trial in flight may be reading it.
pub fn write_if_changed(file: &Path, content: &[u8]) -> Result<()> {
    if std::fs::read(file).is_ok_and(|known| known == content) {
        return Ok(());
    }
    std::fs::write(file, content).map_err(|error| Error::cannot("write", file, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<String>> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        Ok(read_lines("--items", file.path())?.into_iter().map(|(_, line)| line).collect())
    }

    #[test]
    fn files_as_people_save_them_read_as_clean_ones() {
        let utf16: Vec<u8> = "\u{feff}a b\r\n# é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = ["a b\n# é\n", "\u{feff}a b\r\n# é", "\n\na b \t\n \n  # é\n\n", "a b\r# é\r"];
        for bytes in saved.iter().map(|text| text.as_bytes()).chain([&utf16[..]]) {
            assert_eq!(read(bytes).unwrap(), ["a b", "# é"]);
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::fuzz::cases(100))]

        #[test]
        fn any_file_gives_lines_that_can_be_arguments_or_is_refused(bytes in proptest::string::bytes_regex(r"(?s-u)(\xff\xfe)?([a\r\n \x00]|.){0,30}").unwrap()) {
            for line in read(&bytes).unwrap_or_default() {
                assert!(!line.is_empty() && line.trim() == line && !line.contains(['\0', '\n', '\r']), "{line:?}");
            }
        }
    }

    #[test]
    fn what_is_not_a_list_is_refused_with_the_cause() {
        let too_many = "x\n".repeat(MOST_ITEMS + 1);
        for (bytes, cause) in
            [(&b"a\ncaf\xe9\n"[..], "line 2"), (b"a\0b", "line 1"), (b" \n", "empty"), (too_many.as_bytes(), "10000")]
        {
            assert!(read(bytes).unwrap_err().to_string().contains(cause), "{cause}");
        }
        assert_eq!(read(&too_many.as_bytes()[2..]).unwrap().len(), MOST_ITEMS);
    }
}
