//! A job's output: drained always, kept as a bounded head and tail.

use super::launch::Started;
use crate::protocol::Stream;
use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

const HEAD_BYTES: usize = 256 << 10;
const TAIL_BYTES: usize = 256 << 10;
const LAST_WORDS_BYTES: usize = 16 << 10;
const LONGEST_LINE: usize = 4096;

fn keep_last(kept: &mut VecDeque<u8>, bytes: &[u8], limit: usize) {
    let bytes = &bytes[bytes.len().saturating_sub(limit)..];
    kept.drain(..(kept.len() + bytes.len()).saturating_sub(limit));
    kept.extend(bytes);
}

/// Splits a stream at line feeds, carriage returns and both together. Of an endless line only the start is kept.
#[derive(Default)]
pub struct Lines {
    begun: Vec<u8>,
    follows_return: bool,
}

impl Lines {
    pub fn feed(&mut self, bytes: &[u8], mut on_line: impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|byte| b"\n\r".contains(byte)) {
            if std::mem::replace(&mut self.follows_return, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            let (text, has_ended) = match piece {
                [text @ .., b'\n' | b'\r'] => (text, true),
                text => (text, false),
            };
            self.begun.extend(&text[..text.len().min(LONGEST_LINE - self.begun.len())]);
            if has_ended {
                on_line(&self.begun);
                self.begun.clear();
            }
        }
    }
}

pub struct Source {
    pub stream: Stream,
    pub lines: Lines,
    rank: Option<u32>,
    fd: Option<OwnedFd>,
}

#[derive(Default)]
pub struct Output {
    sources: Vec<Source>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total_bytes: u64,
    rank_tails: HashMap<u32, VecDeque<u8>>,
}

impl Output {
    pub fn add(&mut self, started: &mut Started) {
        let source = |(stream, fd)| Source { stream, lines: Lines::default(), rank: started.rank, fd: Some(fd) };
        self.sources.extend(started.outputs.drain(..).map(source));
    }

    /// Those that are still open, with their indices.
    pub fn fds(&self) -> (Vec<usize>, Vec<BorrowedFd<'_>>) {
        self.sources.iter().enumerate().filter_map(|(index, source)| Some((index, source.fd.as_ref()?.as_fd()))).unzip()
    }

    /// Reads once from a source that is ready, so that a flood cannot keep timers from firing.
    pub fn read<'a>(&mut self, index: usize, buffer: &'a mut [u8]) -> (&mut Source, &'a [u8]) {
        let source = &mut self.sources[index];
        // A terminal ends with an error where a pipe gives nothing.
        let count = source
            .fd
            .as_ref()
            .map_or(0, |fd| rustix::io::retry_on_intr(|| rustix::io::read(fd, &mut *buffer)).unwrap_or(0));
        if count == 0 {
            source.fd = None;
        }
        let bytes = &buffer[..count];
        let (for_head, for_tail) = bytes.split_at(count.min(HEAD_BYTES - self.head.len()));
        self.head.extend(for_head);
        keep_last(&mut self.tail, for_tail, TAIL_BYTES);
        self.total_bytes += count as u64;
        if let Some(rank) = source.rank.filter(|_| count > 0) {
            keep_last(self.rank_tails.entry(rank).or_default(), bytes, LAST_WORDS_BYTES);
        }
        (source, bytes)
    }

    pub fn log(&self) -> Vec<u8> {
        let mut log = self.head.clone();
        if let dropped @ 1.. = self.total_bytes - (self.head.len() + self.tail.len()) as u64 {
            log.extend(format!("\n[hangdog left out {dropped} bytes here]\n").bytes());
        }
        log.extend(&self.tail);
        log
    }

    /// The end of what one rank wrote, where ranks have pipes of their own, else of everything.
    pub fn last_words(&self, rank: Option<u32>) -> String {
        let has_own = self.sources.iter().any(|source| source.rank.is_some());
        let bytes = match rank.filter(|_| has_own) {
            Some(rank) => self.rank_tails.get(&rank).into_iter().flatten().copied().collect(),
            None => self.log(),
        };
        String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LAST_WORDS_BYTES)..]).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_span_reads_and_are_capped() {
        let (mut lines, mut seen) = (Lines::default(), Vec::new());
        for chunk in [&b"ste"[..], b"p 1\rstep 2\r", b"\n", &[b'x'; 9000], b"\n"] {
            lines.feed(chunk, |line| seen.push(line.to_vec()));
        }
        assert_eq!(seen, [&b"step 1"[..], b"step 2", &[b'x'; LONGEST_LINE]]);
    }
}
