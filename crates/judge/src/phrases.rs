//! The words that every kind of finding is put together from.

use hangdog_model::{Pid, Scene};
use std::collections::HashMap;

pub fn process_name(rank: Option<u32>, name: &str, pid: Pid) -> String {
    rank.map_or_else(|| format!("{name} (pid {pid})"), |rank| format!("rank {rank}"))
}

/// ` on n2`, where a job spans hosts and these processes or threads are all on one.
pub fn on_host(scene: &Scene, ids: &[Pid]) -> String {
    let mut hosts = ids.iter().map(|&id| scene.locate(id).0);
    let only = hosts.next().filter(|&first| scene.spans_hosts() && hosts.all(|host| host == first));
    only.map(|host| format!(" on {host}")).unwrap_or_default()
}

/// `a`, `a and b`, `a, b and c`, or the first three and a count.
pub fn listed(items: &[String]) -> String {
    listed_with(items, "and")
}

/// A list whose last item follows this word.
pub fn listed_with(items: &[String], word: &str) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [rest @ .., last] if items.len() <= 4 => format!("{} {word} {last}", rest.join(", ")),
        _ => format!("{} {word} {} more", items[..3].join(", "), items.len() - 3),
    }
}

/// In the order in which each key first comes.
pub fn grouped<T, K: Clone + Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut positions) = (Vec::<(K, Vec<T>)>::new(), HashMap::new());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(item);
    }
    groups
}
