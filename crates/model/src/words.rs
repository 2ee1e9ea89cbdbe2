//! Quantities as people read them.

pub fn duration(seconds: f64) -> String {
    match seconds {
        s if s < 0.9995 => format!("{:.0} ms", s * 1e3),
        s if s < 9.95 => format!("{s:.1} s"),
        s if s < 120.0 => format!("{s:.0} s"),
        s if s < 7200.0 => format!("{:.0} min", s / 60.0),
        s => format!("{:.1} h", s / 3600.0),
    }
}

pub fn bytes(count: u64) -> String {
    match count {
        n if n < 10 << 10 => format!("{n} bytes"),
        n if n < 10 << 20 => format!("{} KiB", n >> 10),
        n if n < 10 << 30 => format!("{} MiB", n >> 20),
        n => format!("{} GiB", n >> 30),
    }
}

/// `1 trial`, `2 trials`, `2 crashes`
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("sh") => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// `rank 5`, or `ranks 0-4,6-7`
pub fn ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let mut ranks: Vec<u32> = ranks.into_iter().collect();
    ranks.sort_unstable();
    ranks.dedup();
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs.collect::<Vec<_>>().join(","))
}

/// The first `limit` characters, with a mark where more were cut.
pub fn clipped(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_folded_into_runs() {
        assert_eq!(ranks([7, 0, 1, 2, 3, 4, 6, 6]), "ranks 0-4,6-7");
        assert_eq!(ranks([5, 5]), "rank 5");
    }

    #[test]
    fn clipping_respects_characters() {
        assert_eq!(clipped("ééé", 2), "éé...");
        assert_eq!(clipped("éé", 2), "éé");
    }
}
