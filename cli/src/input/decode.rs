//! Turns a file's bytes into text whose lines end in LF or CRLF, or refuses them as not text.

use std::{
    io::{self, Read},
    str,
};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use infer::MatcherType;
use memchr::memchr;

use super::{lookahead::Lookahead, unpack::HEAD_BYTES};

pub const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: &[&[u8]] = &[b"\xff\xfe", b"\xfe\xff"];
/// What a UTF-16 decoder makes of the other byte order's mark, and of the start of UTF-8's.
const MARKS_READ_AS_UTF16: &[&[u8]] =
    &["\u{fffe}".as_bytes(), "\u{bbef}".as_bytes(), "\u{efbb}".as_bytes()];
/// A file with no LF in this many bytes may end its lines in CR.
const LF_SEARCH_BYTES: usize = 64 << 10;

pub struct Text<'a> {
    pub stream: Lookahead<'a>,
    /// A line that starts with one of these begins an appended file in another encoding.
    pub foreign_marks: &'static [&'static [u8]],
}

/// An error about a file's content, which `--raw` would have let pass.
pub fn refusal(reason: impl AsRef<str>) -> io::Error {
    io::Error::other(format!("{}, or pass --raw to take the bytes as they are", reason.as_ref()))
}

/// A byte order mark overrides `encoding`. With neither, the bytes are kept.
pub fn decode<'a>(
    mut bytes: Lookahead<'a>,
    encoding: Option<&'static Encoding>,
    nul_is_separator: bool,
) -> io::Result<Text<'a>> {
    let is_live = bytes.is_live();
    let head = bytes.sample(HEAD_BYTES)?;
    let foreign_marks = match head {
        _ if head.starts_with(UTF8_MARK) => UTF16_MARKS,
        _ if UTF16_MARKS.iter().any(|mark| head.starts_with(mark)) => MARKS_READ_AS_UTF16,
        _ => refuse_other_format(head, nul_is_separator).map(|()| &[][..])?,
    };
    // The decoder waits for three bytes, so it is left out where it would change nothing.
    let mut text = bytes;
    if !foreign_marks.is_empty() || encoding.is_some() {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding.filter(|_| foreign_marks.is_empty()));
        text = Lookahead::new(decoder.utf8_passthru(true).strip_bom(true).build(text), is_live);
    }
    if !nul_is_separator && text.sample(HEAD_BYTES)?.contains(&0) {
        return Err(refusal(
            "it has a NUL in its first KiB, so it is probably UTF-32, UTF-16 without a byte order \
             mark, or not text: give its --encoding, or convert it with iconv",
        ));
    }
    let mut has_lf = |len| text.sample(len).map(|head| memchr(b'\n', head).is_some());
    let stream = if has_lf(HEAD_BYTES)? || has_lf(LF_SEARCH_BYTES)? {
        text
    } else {
        Lookahead::new(CrToLf { text, endings: Endings::Unknown, follows_cr: false }, is_live)
    };
    Ok(Text { stream, foreign_marks })
}

fn refuse_other_format(head: &[u8], nul_is_separator: bool) -> io::Result<()> {
    let Some(format) = infer::get(head).filter(|kind| kind.matcher_type() != MatcherType::Text)
    else {
        return Ok(());
    };
    // Text can start like a format, as `BZh` and `MZ` do, so the head must also look binary.
    let is_utf8 = !str::from_utf8(head).is_err_and(|error| error.error_len().is_some());
    let has_controls = head.iter().any(|byte| matches!(byte, 1..=6 | 14..=26));
    // A tar's header is ASCII and NULs.
    let has_nul = head.contains(&0) && (!nul_is_separator || format.extension() == "tar");
    if !has_nul && (is_utf8 || !has_controls) {
        return Ok(());
    }
    let pipe = |command| format!("pipe it in with `{command} | spillmap ...`");
    let (name, advice) = match format.extension() {
        "gz" => ("gzip inside an archive", pipe("gzip -dcf FILE")),
        "zst" => ("zstd inside an archive", pipe("zstd -dcf FILE")),
        "xz" => ("xz", pipe("xz -dc FILE")),
        "bz2" => ("bzip2", pipe("bzip2 -dc FILE")),
        "lz4" => ("lz4", pipe("lz4 -dc FILE")),
        "7z" => ("7z", pipe("7z e -so FILE")),
        "tar" => ("tar", pipe("tar -xOf FILE")),
        "xlsx" => ("xlsx", pipe("xlsx2csv FILE")),
        // A workbook is a zip archive, and its first KiB does not always tell them apart.
        "zip" => ("zip or xlsx", pipe("unzip -p FILE") + ", or a workbook with xlsx2csv"),
        other => (other, "convert it to text and pipe that in".into()),
    };
    Err(refusal(format!("it is {name}, not text: {advice}")))
}

/// Makes LFs of the CRs in a file whose first line ends in CR alone.
struct CrToLf<'a> {
    text: Lookahead<'a>,
    endings: Endings,
    follows_cr: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Endings {
    /// No line has ended yet.
    Unknown,
    /// The first line has met a CR, and the next byte decides.
    CrOrCrlf,
    /// CR, LF and CRLF each end a line.
    Cr,
    /// The first line was only long, so later CRs are data.
    Lf,
}

impl Read for CrToLf<'_> {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.text.read(space)?;
            if read == 0 || self.endings == Endings::Lf {
                return Ok(read);
            }
            let mut len = 0;
            for at in 0..read {
                let byte = space[at];
                if byte != b'\n' || !self.follows_cr {
                    let is_ending = byte == b'\r' && self.endings != Endings::Lf;
                    space[len] = if is_ending { b'\n' } else { byte };
                    len += 1;
                }
                self.endings = match (self.endings, byte) {
                    (Endings::Unknown | Endings::CrOrCrlf, b'\n') => Endings::Lf,
                    (Endings::Unknown, b'\r') => Endings::CrOrCrlf,
                    (Endings::CrOrCrlf, _) => Endings::Cr,
                    (same, _) => same,
                };
                self.follows_cr = byte == b'\r' && self.endings != Endings::Lf;
            }
            if len > 0 {
                return Ok(len);
            }
        }
    }
}
