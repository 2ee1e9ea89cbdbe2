//! How the recorder finds the line of Python that a call comes from.

/// Offsets in CPython's own structures. The probe has the same ones, and a test there compares the two.
#[derive(Debug, PartialEq)]
pub struct Offsets {
    /// From a thread's state, the pointers that lead to its innermost frame.
    pub innermost_frame: &'static [u64],
    /// In a frame.
    pub code: u64,
    pub instruction: u64,
    /// In a code object, the name of its file. That of its function follows.
    pub file: u64,
    /// From 3.11, where a code object's instructions begin.
    pub instructions: u64,
}

impl Offsets {
    /// For Python 3.`minor`.
    pub fn of(minor: u64) -> Option<Offsets> {
        let (innermost_frame, code, instruction, file, instructions): (&[u64], _, _, _, _) = match minor {
            7 => (&[24], 32, 104, 96, 0),
            8 | 9 => (&[24], 32, 104, 104, 0),
            10 => (&[24], 32, 96, 104, 0),
            11 => (&[56, 8], 32, 56, 112, 184),
            12 => (&[56, 0], 0, 56, 112, 192),
            13 => (&[72], 0, 56, 112, 200),
            14 | 15 => (&[72], 0, 56, 112, 208),
            _ => return None,
        };
        Some(Offsets { innermost_frame, code, instruction, file, instructions })
    }
}
