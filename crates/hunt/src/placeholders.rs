//! Putting levels and items into the job's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Replaces each `{NAME}` that `value_of` knows, except after a `$`. What is put in is not looked at again.
pub fn fill<'a>(text: &OsStr, mut value_of: impl FnMut(&str) -> Option<&'a OsStr>) -> OsString {
    let (mut filled, mut rest) = (Vec::new(), text.as_bytes());
    let mut after_dollar = false;
    while let Some((&byte, after)) = rest.split_first() {
        let end = (byte == b'{' && !after_dollar).then(|| after.iter().position(|end| b"{}".contains(end))).flatten();
        let name = end.filter(|&end| after[end] == b'}').map(|end| &after[..end]);
        match name.and_then(|name| Some((name.len(), value_of(str::from_utf8(name).ok()?)?))) {
            Some((length, value)) => {
                filled.extend(value.as_bytes());
                rest = &after[length + 1..];
            }
            None => {
                filled.push(byte);
                rest = after;
            }
        }
        after_dollar = byte == b'$';
    }
    OsString::from_vec(filled)
}

pub fn mentions(text: &OsStr, name: &str) -> bool {
    fill(text, |found| (found == name).then_some(OsStr::new(""))) != text
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::fuzz::cases(256))]

        #[test]
        fn it_does_as_a_plain_replacement_does_where_there_is_no_dollar(text in "[{}abé ]{0,20}") {
            assert_eq!(fill(text.as_ref(), |name| (name == "a").then_some("{a}!".as_ref())), *text.replace("{a}", "{a}!"));
        }
    }

    #[test]
    fn only_declared_names_are_replaced_and_never_after_a_dollar() {
        let value_of = |name: &str| {
            [("a", "{b}"), ("b", "$")].into_iter().find(|&(known, _)| known == name).map(|(_, value)| OsStr::new(value))
        };
        assert_eq!(fill("{a} ${a} {c} {{b}{a}} {a".as_ref(), value_of), "{b} ${a} {c} {${b}} {a");
        assert!(mentions("x={items}".as_ref(), "items") && !mentions("${items} {items_file}".as_ref(), "items"));
    }
}
