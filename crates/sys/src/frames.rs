//! Messages between hangdog's own processes, over a pipe or a socket: a kind, a length, and the bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, Read, Write};

const JSON: u8 = 0;
const LARGEST_FRAME: usize = 1 << 30;

/// A frame ends in a line feed, for Slurm holds back the rest of a line.
pub fn write_frame(to: &mut impl Write, kind: u8, payload: &[u8]) -> io::Result<()> {
    to.write_all(&[&[kind][..], &(payload.len() as u32).to_le_bytes(), payload, b"\n"].concat())
}

pub fn read_frame(from: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    let length = u32::from_le_bytes(length) as usize;
    if length > LARGEST_FRAME {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "an oversized message"));
    }
    // The length is not trusted with more memory than a usual frame takes.
    let mut payload = Vec::with_capacity(length.min(1 << 20) + 1);
    from.take(length as u64 + 1).read_to_end(&mut payload)?;
    let is_whole = payload.len() > length && payload.pop() == Some(b'\n');
    if is_whole { Ok((kind, payload)) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    write_frame(to, JSON, &serde_json::to_vec(message)?)
}

pub fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_frame(from)?.1)?)
}
