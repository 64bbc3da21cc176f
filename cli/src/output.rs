//! Standard output, which threads write whole lines to, each through a buffer of its own.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    mem,
    os::fd::AsFd,
    sync::{Mutex, PoisonError},
};

use spillmap::{Page, Pool};

use crate::{
    arena::{Arena, TooLong},
    failure::{Context, Failure, Result},
    progress::Progress,
};

const SUBJECT: &str = "cannot write to standard output";
const DIGITS_AND_TABS: &[u8; 20] = b"0\t1\t2\t3\t4\t5\t6\t7\t8\t9\t";

pub struct Output<'a> {
    /// Standard output and the number of bytes written to it. It is a plain `File`, since `Stdout`
    /// would search every write for its last newline.
    file: Mutex<(File, u64)>,
    progress: &'a Progress,
    pool: &'a Pool,
}

impl<'a> Output<'a> {
    pub fn new(progress: &'a Progress, pool: &'a Pool) -> Result<Self> {
        let file = io::stdout().as_fd().try_clone_to_owned().context(SUBJECT)?;
        Ok(Self { file: Mutex::new((file.into(), 0)), progress, pool })
    }

    pub fn printer(&'a self, buffer: &'a mut Page) -> Printer<'a> {
        Printer { output: self, buffer, len: 0, lines: 0 }
    }

    /// Prints a header. Call this before any printer is used.
    pub fn header(&self, row: &[u8]) -> Result<()> {
        if row.is_empty() { Ok(()) } else { self.write([row, b"\n"]) }
    }

    /// Writes `parts` with no other thread's in between.
    fn write<'p>(&self, parts: impl IntoIterator<Item = &'p [u8]>) -> Result<()> {
        let (file, written) = &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner);
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            *written += part.len() as u64;
            self.progress.writing(*written);
            match file.write_all(part) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Failure::ClosedPipe),
                result => result.context(SUBJECT),
            }?;
        }
        Ok(())
    }
}

pub struct Printer<'a> {
    output: &'a Output<'a>,
    buffer: &'a mut [u8],
    len: usize,
    lines: u64,
}

impl Printer<'_> {
    /// Prints `parts` and a newline.
    #[inline(always)]
    pub fn line<const N: usize>(&mut self, parts: [&[u8]; N]) -> Result<()> {
        self.lines += 1;
        let len = parts.iter().map(|part| part.len()).sum::<usize>() + 1;
        if len > self.buffer.len() - self.len {
            self.flush()?;
            if len > self.buffer.len() {
                return self.output.write(parts.into_iter().chain([&b"\n"[..]]));
            }
        }
        let mut space = &mut self.buffer[self.len..][..len];
        for part in parts {
            let (filled, rest) = space.split_at_mut(part.len());
            filled.copy_from_slice(part);
            space = rest;
        }
        space[0] = b'\n';
        self.len += len;
        Ok(())
    }

    /// Prints what `build` pushes, and a newline. It is called again if that did not fit.
    ///
    /// A line that is longer than the buffer takes a page, so the job must have freed as much.
    #[inline]
    pub fn built(&mut self, build: impl Fn(&mut Arena)) -> Result<()> {
        let build_in = |space: &mut [u8]| {
            let mut line = Arena::new(space);
            build(&mut line);
            line.push(b"\n");
            line.take().map(|line| line.len())
        };
        self.lines += 1;
        loop {
            match build_in(&mut self.buffer[self.len..]) {
                Ok(len) => {
                    self.len += len;
                    return Ok(());
                }
                Err(_) if self.len > 0 => self.flush()?,
                Err(TooLong { bytes }) => {
                    let mut page = self.output.pool.page(bytes)?;
                    let len = build_in(&mut page).expect("the line is as long as before");
                    return self.output.write([&page[..len]]);
                }
            }
        }
    }

    /// Prints `count`, a tab and `line`.
    #[inline(always)]
    pub fn counted(&mut self, count: u64, line: &[u8]) -> Result<()> {
        match count {
            // Where there are many lines, most counts are small. The two bytes come from a table,
            // since loading them together just after storing them one by one stalls the CPU.
            ..10 => self.line([&DIGITS_AND_TABS[2 * count as usize..][..2], line]),
            _ => self.line([itoa::Buffer::new().format(count).as_bytes(), b"\t", line]),
        }
    }

    /// Returns the number of lines printed.
    pub fn finish(mut self) -> Result<u64> {
        self.flush().map(|()| self.lines)
    }

    #[cold]
    pub fn flush(&mut self) -> Result<()> {
        self.output.write([&self.buffer[..mem::take(&mut self.len)]])
    }
}
