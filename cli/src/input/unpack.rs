//! Unpacks gzip and zstd, which are told by their first bytes.
//!
//! An archive is a series of members (zstd calls them frames), each with its own checksum. Zeros
//! may follow a member, as they do on a tape or a block device. Any other byte must start the next.

use std::{
    io::{self, BufRead, ErrorKind, Read},
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use flate2::bufread::GzDecoder;
use zstd::{
    stream::raw::{Decoder, Operation},
    zstd_safe::{DParameter, FrameHeaderStatus, get_frame_header},
};

use super::lookahead::Lookahead;
use crate::{
    budget::{Budget, Charge},
    failure::Failure,
};

/// How much of a file's start tells its format.
pub const HEAD_BYTES: usize = 1 << 10;
/// A window of 2 GiB, the most that `zstd --long` writes. The limit decides, not zstd's default.
const MAX_WINDOW_LOG: u32 = if usize::BITS < 64 { 30 } else { 31 };
/// The zstd decoder's tables, and its code.
const ZSTD_STATE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum Packing {
    Gzip,
    Zstd,
}

impl Packing {
    pub fn of(head: &[u8]) -> Option<Self> {
        let gzip = infer::archive::is_gz(head).then_some(Self::Gzip);
        gzip.or(infer::archive::is_zst(head).then_some(Self::Zstd))
    }

    fn named_by(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "gz" => Some(Self::Gzip),
            "zst" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Calls a decoder's own errors damage. The system's errors, and ours, pass unchanged.
    fn restate(self, error: io::Error) -> io::Error {
        let name = match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        };
        let is_ours = error.get_ref().is_some_and(|cause| cause.is::<Failure>());
        io::Error::other(match error.kind() {
            _ if is_ours || error.raw_os_error().is_some() => return error,
            ErrorKind::UnexpectedEof => format!("damaged {name} archive: it ends too early"),
            _ => format!("damaged {name} archive: {error}"),
        })
    }
}

pub struct Unpacker<'a> {
    zstd: Arc<Mutex<ZstdState<'a>>>,
}

/// One decoder for all files: `malloc` would keep the freed windows of earlier ones resident.
struct ZstdState<'a> {
    decoder: Option<Decoder<'static>>,
    charge: Charge<'a>,
}

impl<'a> Unpacker<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { zstd: Arc::new(Mutex::new(ZstdState { decoder: None, charge: budget.charge() })) }
    }

    /// The unpacked bytes of `file`, which was opened from `path` and is called `name` in messages.
    pub fn open(
        &self,
        mut file: Lookahead<'a>,
        path: &Path,
        name: &str,
    ) -> io::Result<Lookahead<'a>> {
        let is_live = file.is_live();
        let head = file.sample(HEAD_BYTES)?;
        // A download that failed leaves an archive's name on an empty file, or on an error page.
        let is_other_archive = || infer::is_archive(head);
        let by_name = || Packing::named_by(path).filter(|_| !is_other_archive());
        let Some(packing) = Packing::of(head).or_else(by_name) else { return Ok(file) };
        let mut unpacked = match packing {
            Packing::Gzip => Lookahead::new(Gzip(GzDecoder::new(file)), is_live),
            Packing::Zstd => {
                let (name, state) = (name.into(), self.zstd.clone());
                let zstd = Zstd { name, file, state, is_in_frame: false, has_had_frame: false };
                Lookahead::new(zstd, is_live)
            }
        };
        // Charges the first window now, so that the number of threads can allow for it.
        unpacked.peek(1)?;
        Ok(unpacked)
    }
}

/// Skips zeros, and returns whether anything follows them.
fn has_another_member(file: &mut Lookahead) -> io::Result<bool> {
    loop {
        let bytes = file.fill_buf()?;
        match bytes.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => file.consume(zeros),
        }
    }
}

struct Gzip<'a>(GzDecoder<Lookahead<'a>>);

impl Gzip<'_> {
    fn unpack(&mut self, space: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(space)?;
            if len > 0 || !has_another_member(self.0.get_mut())? {
                return Ok(len);
            }
            // Resetting swaps the reader, so the file is taken out and put back.
            let file = self.0.reset(Lookahead::new(io::empty(), false));
            self.0.reset(file);
        }
    }
}

impl Read for Gzip<'_> {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        self.unpack(space).map_err(|error| Packing::Gzip.restate(error))
    }
}

struct Zstd<'a> {
    name: String,
    file: Lookahead<'a>,
    state: Arc<Mutex<ZstdState<'a>>>,
    is_in_frame: bool,
    has_had_frame: bool,
}

impl Zstd<'_> {
    fn unpack(&mut self, space: &mut [u8]) -> io::Result<usize> {
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            if !self.is_in_frame {
                if self.has_had_frame && !has_another_member(&mut self.file)? {
                    return Ok(0);
                }
                let bytes = decoder_bytes(&mut self.file)?;
                if !state.charge.grow_to(bytes).map_err(io::Error::other)? {
                    let (file, bytes) = (self.name.clone(), bytes + state.charge.others_bytes());
                    return Err(io::Error::other(Failure::WindowTooLarge { file, bytes }));
                }
                self.has_had_frame = true;
            }
            let decoder = match &mut state.decoder {
                Some(decoder) => decoder,
                none => none.insert(new_decoder()?),
            };
            let status = decoder.run_on_buffers(self.file.buffered(), space)?;
            self.file.consume(status.bytes_read);
            self.is_in_frame = status.remaining > 0;
            if status.bytes_written > 0 {
                return Ok(status.bytes_written);
            }
            // Only now is the file read: it may pause while the decoder still has output.
            if self.is_in_frame && status.bytes_read == 0 && self.file.peek(1)?.is_empty() {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

impl Read for Zstd<'_> {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        self.unpack(space).map_err(|error| Packing::Zstd.restate(error))
    }
}

fn new_decoder() -> io::Result<Decoder<'static>> {
    let mut decoder = Decoder::new()?;
    decoder.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG))?;
    Ok(decoder)
}

/// What zstd allocates for the frame that `file` goes on with: a block of input, and for output the
/// window and two blocks, or the whole content if that is less.
fn decoder_bytes(file: &mut Lookahead) -> io::Result<usize> {
    // A whole frame can be shorter than the longest header, so no byte too many is waited for.
    let is_incomplete =
        |head: &[u8]| matches!(get_frame_header(head), Ok(FrameHeaderStatus::Incomplete { .. }));
    let mut len = 1;
    while file.peek(len).map(|head| head.len() == len && is_incomplete(head))? {
        len += 1;
    }
    match get_frame_header(file.peek(len)?) {
        Ok(FrameHeaderStatus::Complete(frame)) => {
            let block = u64::from(frame.blockSizeMax);
            let output = frame.windowSize.saturating_add(2 * block).min(frame.frameContentSize);
            if frame.windowSize > 1 << MAX_WINDOW_LOG {
                return Err(io::Error::other("its window is larger than zstd allows"));
            }
            Ok(ZSTD_STATE_BYTES + (block + output) as usize)
        }
        Ok(FrameHeaderStatus::Incomplete { .. }) => Err(ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::other("invalid frame header")),
    }
}
