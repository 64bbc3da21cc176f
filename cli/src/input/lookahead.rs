//! A reader whose next bytes can be looked at before they are read, even on a pipe.

use std::io::{self, BufRead, ErrorKind, Read};

/// The least that is asked of the inner reader to fill the buffer.
const READ_BYTES: usize = 16 << 10;
/// The longest magic number or byte order mark that changes how a stream is read.
const MAGIC_BYTES: usize = 4;

/// Any stage of the input.
type Stream<'a> = Box<dyn Read + Send + 'a>;

pub struct Lookahead<'a> {
    inner: Stream<'a>,
    /// `buffer[start..end]` has been taken from `inner`, and not yet given out.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// A terminal reports its end only once, and would wait if it were read again.
    has_ended: bool,
    /// Whether the stream may pause for ever, so that no more is waited for than is needed.
    is_live: bool,
}

impl<'a> Lookahead<'a> {
    pub fn new(inner: impl Read + Send + 'a, is_live: bool) -> Self {
        let inner = Box::new(inner);
        Self { inner, buffer: Vec::new(), start: 0, end: 0, has_ended: false, is_live }
    }

    pub fn is_live(&self) -> bool {
        self.is_live
    }

    /// Whether the stream has no more than `len` bytes left.
    pub fn ends_within(&self, len: usize) -> bool {
        self.has_ended && self.end - self.start <= len
    }

    /// The next bytes from which to tell a format: `len` of them, or of a live stream those that
    /// have come, once they are enough for a magic number or end a line.
    pub fn sample(&mut self, len: usize) -> io::Result<&[u8]> {
        if !self.is_live {
            return self.peek(len);
        }
        for least in 1..=MAGIC_BYTES {
            if matches!(self.peek(least)?, [.., b'\n' | b'\r']) {
                break;
            }
        }
        self.peek(len.min(self.end - self.start))
    }

    /// The next bytes that need no read.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// The next `len` bytes, or fewer at the end of the stream.
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        while self.end - self.start < len && !self.has_ended {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.buffer.resize(self.buffer.len().max(len).max(READ_BYTES), 0);
            let read = read_some(&mut self.inner, &mut self.buffer[self.end..])?;
            self.end += read;
            self.has_ended = read == 0;
        }
        Ok(&self.buffer[self.start..self.end.min(self.start + len)])
    }
}

fn read_some(stream: &mut Stream, space: &mut [u8]) -> io::Result<usize> {
    loop {
        match stream.read(space) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

impl Read for Lookahead<'_> {
    /// Once the buffer is empty this reads straight into `space`, so most bytes are not copied.
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        if self.start == self.end && !self.has_ended {
            return read_some(&mut self.inner, space);
        }
        let len = self.buffered().read(space)?;
        self.start += len;
        Ok(len)
    }
}

impl BufRead for Lookahead<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek(1)?;
        Ok(self.buffered())
    }

    fn consume(&mut self, len: usize) {
        self.start += len;
    }
}
