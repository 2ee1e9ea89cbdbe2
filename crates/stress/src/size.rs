//! Sizes as nccl-tests writes them: K, M and G are powers of 1024.

const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];

pub fn parse_size(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_ascii_uppercase();
    let bare = upper.strip_suffix("IB").filter(|bare| bare.ends_with(char::is_alphabetic));
    let bare = bare.or_else(|| upper.strip_suffix('B')).unwrap_or(&upper);
    let scaled = UNITS.iter().find_map(|&(unit, shift)| Some((bare.strip_suffix(unit)?, shift)));
    let (number, shift) = scaled.unwrap_or((bare, 0));
    let bytes = number.trim_end().parse::<u64>().ok().and_then(|number| number.checked_mul(1 << shift));
    bytes
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| format!("{text:?} is not a size; write a whole number above 0, like 8, 64K, 1M or 2G"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_powers_of_1024() {
        for (text, bytes) in [("8", 8), ("8B", 8), ("64K", 65536), ("1m", 1 << 20), (" 2 GiB", 2 << 30), ("3KB", 3072)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1", "1.5M", "K", "1X", "8iB", "99999999999T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::fuzz::seeded(256))]

        #[test]
        fn a_size_is_its_digits_times_its_unit_or_is_refused(text in r" ?[+-]?[0-9]{0,21}[ .]?[kKmMGTxé]?[iI]?[bB]?|\PC{0,8}") {
            if let Ok(bytes) = parse_size(&text) {
                let number: u128 = text.matches(char::is_numeric).collect::<String>().parse().unwrap();
                let power = "KMGT".find(|unit| text.to_uppercase().contains(unit)).map_or(0, |at| at + 1);
                proptest::prop_assert_eq!(u128::from(bytes), number << (10 * power));
            }
        }
    }
}
