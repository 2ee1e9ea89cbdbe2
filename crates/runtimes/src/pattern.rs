//! How a table names frames and files. In every name, `*` stands for any text, and the rest must match whole.

pub fn matches(pattern: &str, text: &str) -> bool {
    // Nearly every name differs at one end, and every frame of a cluster is put to hundreds of patterns.
    let differs = |own: Option<u8>, other| own != Some(b'*') && own != other;
    if differs(pattern.bytes().next(), text.bytes().next())
        || differs(pattern.bytes().next_back(), text.bytes().next_back())
    {
        return false;
    }
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut text) = text.strip_prefix(first).and_then(|text| text.strip_suffix(last)) else { return false };
    for part in middle.split('*') {
        let Some((_, after)) = text.split_once(part) else { return false };
        text = after;
    }
    true
}

/// Whether the file at `path` is one of these libraries or programs, whatever its version and wherever it is.
///
/// `libmpi` is `libmpi.so.40`, and `libmpi-aabc95f7.so.40` as a wheel renames it. It is not `libmpir.so`.
pub fn is_among(names: &[&str], path: &str) -> bool {
    let file = &path[path.bytes().rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1)..];
    let stem = &file[..file.bytes().position(|byte| byte == b'.').unwrap_or(file.len())];
    let is_hash = |tail: &str| tail.len() == 8 && tail.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_version = |tail: &str| tail.bytes().all(|byte| byte.is_ascii_digit());
    let mut shorter = std::iter::successors(Some(stem), |stem| {
        let dash = stem.bytes().rposition(|byte| byte == b'-')?;
        let (name, tail) = (&stem[..dash], &stem[dash + 1..]);
        (is_hash(tail) || is_version(tail)).then_some(name)
    });
    shorter.any(|stem| names.iter().any(|name| matches(name, stem)))
}

/// Some frames of one runtime.
pub enum Frames {
    /// Native functions of these names, in one of the runtime's own libraries.
    Native(&'static [&'static str]),
    /// Native functions of these names, wherever they have been linked. The names must be nobody else's.
    Symbols(&'static [&'static str]),
    /// Every frame in these libraries.
    Libraries(&'static [&'static str]),
    /// Code from these C or C++ headers, which is compiled into its caller.
    Headers(&'static [&'static str]),
    /// These functions of a Python file, named with or without their class.
    Python(&'static str, &'static [&'static str]),
}

/// What is known of a frame.
#[derive(Clone, Copy, Default)]
pub struct Site<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub module: &'a str,
    pub is_python: bool,
}

impl Frames {
    /// `libraries` are those of the runtime whose table this is in.
    pub fn hold(&self, site: Site, libraries: &[&str]) -> bool {
        let any = |patterns: &[&str], text| patterns.iter().any(|pattern| matches(pattern, text));
        match (self, site.is_python) {
            (Frames::Native(names), false) => any(names, site.function) && is_among(libraries, site.module),
            (Frames::Symbols(names), false) => any(names, site.function),
            (Frames::Libraries(names), false) => is_among(names, site.module),
            (Frames::Headers(files), false) => any(files, site.file),
            (Frames::Python(file, names), true) => {
                let bare_name = || site.function.rsplit('.').next().unwrap_or_default();
                matches(file, site.file) && (any(names, site.function) || any(names, bare_name()))
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        assert!(matches("cu*Synchronize*", "cudaStreamSynchronize_ptsz") && matches("*", "") && matches("a*a", "aa"));
        assert!(!matches("a*a", "a") && !matches("send", "sender") && !matches("*a*b*", "ba"));
    }

    #[test]
    fn a_library_is_known_by_its_whole_name() {
        for path in ["/opt/lib/libmpi.so.40.30.1", "ttnn.libs/libmpi-aabc95f7.so.40", "libmpi-2.17.so"] {
            assert!(is_among(&["libmpi"], path), "{path}");
        }
        for path in ["/usr/lib/libmpir.so.23", "/libmpi.so/app", "libmpi-utils.so", ""] {
            assert!(!is_among(&["libmpi"], path), "{path}");
        }
    }
}
