//! The line of an instruction, from the table that its code keeps. The formats are those of CPython's own notes,
//! `lnotab_notes.txt` and `locations.md`.

use super::{Code, Form, Heap, LiveFrame};

impl Heap<'_> {
    pub fn line_of_frame(&self, frame: &LiveFrame) -> Option<u32> {
        let offset = match self.layout.minor {
            ..10 => frame.instruction,
            10 => frame.instruction.checked_mul(2)?,
            // It is the lower half of a pointer into the code.
            _ => frame.instruction.wrapping_sub((frame.code.address + self.layout.code.instructions) as i32),
        };
        self.line_at(&frame.code, offset)
    }

    /// `offset` counts the bytes of the code's instructions.
    pub fn line_at(&self, code: &Code, offset: i32) -> Option<u32> {
        let table = self.buffer(self.pointer(code.address, self.layout.code.line_table)?, Form::Bytes)?;
        let rise = match self.layout.minor {
            ..10 => rise_before_3_10(&table, offset),
            10 => rise_in_3_10(&table, offset),
            _ => rise_from_3_11(&table, offset),
        };
        code.first_line.checked_add_signed(rise)
    }
}

/// Each pair says how many bytes on the line changes, and by how much.
fn rise_before_3_10(table: &[u8], offset: i32) -> i32 {
    let (mut start, mut rise) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += i32::from(bytes);
        if start > offset {
            break;
        }
        rise += i32::from(lines as i8);
    }
    rise
}

/// Each pair says by how much the line changes, and for how many bytes it then holds.
fn rise_in_3_10(table: &[u8], offset: i32) -> i32 {
    const NO_LINE: i8 = -128;
    let (mut end, mut rise) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        rise += if lines as i8 == NO_LINE { 0 } else { i32::from(lines as i8) };
        end += i32::from(bytes);
        if end > offset {
            break;
        }
    }
    rise
}

/// Each entry begins with the only one of its bytes whose top bit is set, which gives its form and its length.
fn rise_from_3_11(table: &[u8], offset: i32) -> i32 {
    let (mut end, mut rise) = (0, 0i32);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        rise = rise.wrapping_add(match entry[0] >> 3 & 15 {
            form @ 10..=12 => i32::from(form) - 10,
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        });
        end += 2 * (i32::from(entry[0] & 7) + 1);
        if end > offset {
            break;
        }
    }
    rise
}

/// Six bits to a byte, lowest first. The lowest bit of all is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let digits = bytes.split_inclusive(|byte| byte & 0x40 == 0).next().unwrap_or_default();
    let number = digits.iter().take(5).rfold(0, |number, byte| number << 6 | i32::from(byte & 0x3f));
    if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
}
