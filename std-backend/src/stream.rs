//! Between spillmap's sinks and sources, and `std::io`.

use std::io::{self, ErrorKind, Read, Write};

use spillmap::{
    Error,
    serializer::{Sink, Source},
};

use crate::file_store::store_error;

/// Makes a [`Sink`] of any [`Write`] and a [`Source`] of any [`Read`], and the other way round.
///
/// An [`io::Error`] becomes [`Error::StoreFailed`] with the system's code, or with `EIO` if it has
/// none. A read's [`ErrorKind::WouldBlock`] and [`Error::WouldBlock`] become each other, so a reader
/// over a socket that does not block can be called again. Blocks are large, so there is no need for
/// a buffer.
///
/// ```
/// use std::io::{Read, Write};
///
/// use spillmap::serializer::{BlockId, Compact, SerializerManager};
/// use spillmap_std::Io;
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let manager = SerializerManager::builder(Compact).build(&pool)?;
///
/// let mut writer = Io(manager.wrap_sink(&pool, BlockId::shuffle(1), Io(Vec::new()))?);
/// write!(writer, "{} figs", 2)?;
/// let Io(bytes) = writer.0.finish()?;
///
/// let mut text = String::new();
/// Io(manager.wrap_source(&pool, BlockId::shuffle(1), Io(&bytes[..]))?).read_to_string(&mut text)?;
/// assert_eq!(text, "2 figs");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Io<T>(pub T);

impl<W: Write> Sink for Io<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        Ok(self.0.write_all(bytes).map_err(store_error)?)
    }

    fn flush(&mut self) -> Result<(), Error> {
        Ok(self.0.flush().map_err(store_error)?)
    }
}

impl<R: Read> Source for Io<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Err(Error::WouldBlock);
                }
                result => return Ok(result.map_err(store_error)?),
            }
        }
    }
}

impl<S: Sink> Write for Io<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map(|()| bytes.len()).map_err(io_error)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(io_error)
    }
}

impl<S: Source> Read for Io<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(io_error)
    }
}

fn io_error(error: Error) -> io::Error {
    let kind = if error == Error::WouldBlock { ErrorKind::WouldBlock } else { ErrorKind::Other };
    io::Error::new(kind, error)
}
