//! Frames on a byte stream, for data and control alike. Nothing in a header is believed before it is checked.

use super::FLAGS_PER_PEER;
use std::ops::Range;

const MAGIC: [u8; 4] = *b"hdg1";
/// Padded to a cache line: some processors copy ten times more slowly between addresses that are aligned differently.
pub const HEADER_BYTES: usize = 64;
const NO_FLAG: u32 = u32::MAX;

/// The head of a frame. Its body is to be written at `offset` of the receiver's window; a control message's window is
/// the message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub offset: u64,
    pub length: u32,
    /// Which flag to set once the body has landed, and to what.
    pub flag: Option<(u32, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it does not start as a frame does")]
    Magic,
    #[error("it names flag {0}, which does not exist")]
    Flag(u32),
    #[error("its {length} bytes at offset {offset} lie outside the {limit} allowed")]
    Bounds { offset: u64, length: u32, limit: usize },
}

impl Header {
    pub fn encode(self) -> [u8; HEADER_BYTES] {
        let (flag, value) = self.flag.unwrap_or((NO_FLAG, 0));
        let mut bytes = [0; HEADER_BYTES];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..8].copy_from_slice(&self.length.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.offset.to_le_bytes());
        bytes[16..20].copy_from_slice(&flag.to_le_bytes());
        bytes[20..28].copy_from_slice(&value.to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8; HEADER_BYTES], limit: usize) -> Result<Self, Malformed> {
        let number = |field: &[u8]| field.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let (length, offset, flag) =
            (number(&bytes[4..8]) as u32, number(&bytes[8..16]), number(&bytes[16..20]) as u32);
        if bytes[..4] != MAGIC {
            Err(Malformed::Magic)
        } else if flag != NO_FLAG && flag as usize >= FLAGS_PER_PEER {
            Err(Malformed::Flag(flag))
        } else if offset.saturating_add(length.into()) > limit as u64 {
            Err(Malformed::Bounds { offset, length, limit })
        } else {
            Ok(Self { offset, length, flag: (flag != NO_FLAG).then(|| (flag, number(&bytes[20..28]))) })
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Part of a body, and where in the window it belongs.
    Body(usize, &'a [u8]),
    End(Header),
}

/// Takes a stream in pieces of any size. It never allocates.
#[derive(Clone, Debug)]
pub struct Decoder {
    /// The size of the window.
    pub limit: usize,
    header: [u8; HEADER_BYTES],
    /// Of the current frame, header included.
    received: usize,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self { limit, header: [0; HEADER_BYTES], received: 0 }
    }

    /// Where in the window the rest of the current frame's body belongs, once its header is in.
    pub fn body_to_come(&self) -> Option<Range<usize>> {
        let done = self.received.checked_sub(HEADER_BYTES)?;
        let Header { offset, length, .. } = Header::decode(&self.header, self.limit).ok()?;
        Some(offset as usize + done..offset as usize + length as usize)
    }

    /// How much is left of the header or the body that is arriving.
    pub fn bytes_to_boundary(&self) -> usize {
        self.body_to_come().map_or(HEADER_BYTES.saturating_sub(self.received).max(1), |body| body.len())
    }

    /// Counts `bytes` of [`Self::body_to_come`] that the caller has landed itself. Gives the header if they end it.
    pub fn skip(&mut self, bytes: usize) -> Option<Header> {
        self.received += bytes;
        self.body_to_come().filter(Range::is_empty)?;
        self.received = 0;
        Header::decode(&self.header, self.limit).ok()
    }

    /// After an error the stream has no known frame boundary, and the same error comes for whatever follows.
    pub fn feed(&mut self, mut bytes: &[u8], mut sink: impl FnMut(Piece)) -> Result<(), Malformed> {
        while !bytes.is_empty() {
            if self.received < HEADER_BYTES {
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(HEADER_BYTES - self.received));
                self.header[self.received..][..part.len()].copy_from_slice(part);
                self.received += part.len();
                if self.received < HEADER_BYTES {
                    break;
                }
            }
            let header = Header::decode(&self.header, self.limit)?;
            let done = self.received - HEADER_BYTES;
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(header.length as usize - done));
            sink(Piece::Body(header.offset as usize + done, part));
            self.received += part.len();
            if done + part.len() == header.length as usize {
                sink(Piece::End(header));
                self.received = 0;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    const LIMIT: usize = 300;
    type Frames = Vec<(Header, Vec<u8>)>;

    fn frames() -> impl Strategy<Value = Frames> {
        let flag = proptest::option::of((0..FLAGS_PER_PEER as u32, any::<u64>()));
        let frame = (0..=200u64, vec(any::<u8>(), 0..=100), flag);
        vec(frame.prop_map(|(offset, body, flag)| (Header { offset, length: body.len() as u32, flag }, body)), 0..8)
    }

    fn encode(frames: &Frames) -> Vec<u8> {
        frames.iter().flat_map(|(header, body)| [&header.encode()[..], body].concat()).collect()
    }

    /// Lands the bodies in a window of exactly the limit, so that a piece outside it panics.
    fn decode(stream: &[u8], piece_size: usize) -> (Frames, Result<(), Malformed>) {
        let (mut decoder, mut window, mut frames) = (Decoder::new(LIMIT), [0; LIMIT], Frames::new());
        let mut sink = |piece: Piece| match piece {
            Piece::Body(at, part) => window[at..at + part.len()].copy_from_slice(part),
            Piece::End(header) => {
                frames.push((header, window[header.offset as usize..][..header.length as usize].to_vec()))
            }
        };
        let outcome = stream.chunks(piece_size).try_for_each(|piece| decoder.feed(piece, &mut sink));
        (frames, outcome)
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded(256))]

        #[test]
        fn frames_survive_any_split(frames in frames(), piece_size in 1..400usize) {
            prop_assert_eq!(decode(&encode(&frames), piece_size), (frames, Ok(())));
        }

        #[test]
        fn a_cut_stream_gives_only_its_whole_frames(frames in frames(), cut: prop::sample::Index) {
            let stream = encode(&frames);
            let cut = cut.index(stream.len() + 1);
            let whole = (0..=frames.len()).rev().find(|&n| encode(&frames[..n].to_vec()).len() <= cut).unwrap();
            prop_assert_eq!(decode(&stream[..cut], 17), (frames[..whole].to_vec(), Ok(())));
        }

        #[test]
        fn damage_stays_inside_the_window_however_it_is_split(
            frames in frames(), damage in vec(any::<(prop::sample::Index, u8)>(), 1..6), piece_size in 1..60usize,
        ) {
            let mut stream = [encode(&frames), vec![0]].concat();
            for (place, byte) in damage {
                *place.get_mut(&mut stream) = byte;
            }
            prop_assert_eq!(decode(&stream, piece_size), decode(&stream, stream.len()));
        }

        #[test]
        fn a_body_outside_the_window_is_refused(offset in prop_oneof![0..400u64, any::<u64>(), Just(u64::MAX)], length: u32) {
            prop_assume!(u128::from(offset) + u128::from(length) > LIMIT as u128);
            let refusal = Err(Malformed::Bounds { offset, length, limit: LIMIT });
            prop_assert_eq!(decode(&Header { offset, length, flag: None }.encode(), 5), (vec![], refusal));
        }

        #[test]
        fn noise_is_refused_for_good(noise in vec(any::<u8>(), HEADER_BYTES..200)) {
            let mut decoder = Decoder::new(LIMIT);
            prop_assert_eq!(decoder.feed(&noise, |_| panic!("noise was delivered")), Err(Malformed::Magic));
            prop_assert!(decoder.feed(&Header::default().encode(), |_| panic!("decoding resumed")).is_err());
        }
    }
}
