//! Lists of hosts as Slurm writes them, such as `n[01-04,7],login`.

pub const MOST_HOSTS: usize = 16_384;

/// In order, and each once. The error completes "the list ...".
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut is_in_brackets = false;
    let patterns = list.split(|character: char| {
        is_in_brackets = character == '[' || is_in_brackets && character != ']';
        !is_in_brackets && (character == ',' || character.is_whitespace())
    });
    let mut hosts = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        add("", pattern, &mut hosts)?;
    }
    let mut seen = std::collections::HashSet::new();
    hosts.retain(|host| seen.insert(host.clone()));
    if hosts.is_empty() { Err("names no host".into()) } else { Ok(hosts) }
}

fn add(start: &str, pattern: &str, hosts: &mut Vec<String>) -> Result<(), String> {
    const LONGEST_NAME: usize = 255;
    if hosts.len() >= MOST_HOSTS {
        return Err(format!("names more than {MOST_HOSTS} hosts"));
    } else if start.len() + pattern.find('[').unwrap_or(pattern.len()) > LONGEST_NAME {
        return Err(format!("has a name of more than {LONGEST_NAME} characters"));
    }
    let Some((before, rest)) = pattern.split_once('[') else {
        let host = format!("{start}{pattern}");
        // A name goes into a command line, where it must pass neither for a flag nor for code.
        if host.starts_with('-') || !host.chars().all(|part| part.is_alphanumeric() || "-_.@:/%".contains(part)) {
            return Err(format!("has `{host}`, which is no host's name"));
        }
        hosts.push(host);
        return Ok(());
    };
    let (ranges, after) = rest.split_once(']').ok_or("has a [ that is not closed")?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = first.parse::<u64>().ok().zip(last.parse::<u64>().ok()).filter(|(low, high)| low <= high);
        let (low, high) = bounds.ok_or_else(|| format!("has `{range}`, which is no rising range of numbers"))?;
        for number in low..=high {
            add(&format!("{start}{before}{number:0width$}", width = first.len().min(LONGEST_NAME)), after, hosts)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(expand("n[08-10,3], me@login,n3").unwrap(), ["n08", "n09", "n10", "n3", "me@login"]);
        assert_eq!(expand("r[1-2]n[1-2]").unwrap(), ["r1n1", "r1n2", "r2n1", "r2n2"]);
    }

    #[test]
    fn what_is_no_list_of_hosts_is_refused() {
        for list in ["", ",", "n[1-", "n[2-1]", "n[]", "n]", "-oProxyCommand", "a;b", "n[0-99999999999]"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    proptest::proptest! {
        #[test]
        fn what_is_accepted_is_safe_and_reads_back(list in r"(n|é|[\[\], ;'-]|\[[0-9]{1,2}-[0-9]{1,2}\]|[0-9]{1,21}){0,8}") {
            if let Ok(hosts) = expand(&list) {
                proptest::prop_assert!(hosts.iter().all(|host| !host.starts_with('-') && !host.contains([' ', ';', '\''])));
                proptest::prop_assert_eq!(expand(&hosts.join(",")), Ok(hosts));
            }
        }
    }
}
