//! The input files: what can be known of them before they are read.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind},
    os::{
        fd::AsFd,
        unix::fs::{FileExt, FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use super::unpack::{self, Packing};
use crate::{
    failure::{Context, Failure, Result},
    report,
};

/// Totals over the input files. Nothing is kept for each file, as there may be very many.
pub struct Files {
    /// Their size before unpacking, if all are regular files.
    pub stored_bytes: Option<u64>,
    /// The same, if none is packed.
    pub text_bytes: Option<u64>,
    pub has_stdin: bool,
}

impl Files {
    /// Finds the faults that would otherwise show only after the earlier files were read.
    pub fn check(paths: &[PathBuf]) -> Result<Self> {
        let identity = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        let output = duplicate(io::stdout()).and_then(|file| file.metadata()).ok();
        let mut files = Self { stored_bytes: Some(0), text_bytes: Some(0), has_stdin: false };
        let mut streams = Vec::new();
        for path in paths {
            let refuse = |fault| Err(Failure::Usage(format!("{} {fault}", name_of(path))));
            let (metadata, is_packed) = probe(path).context(name_of(path))?;
            if metadata.is_file() && output.as_ref().map(identity) == Some(identity(&metadata)) {
                return refuse("is also the output: write to another file");
            }
            if is_stdin(path) || metadata.file_type().is_fifo() {
                if streams.contains(&identity(&metadata)) {
                    return refuse("is named twice, but can be read only once");
                }
                streams.push(identity(&metadata));
            }
            let add = |total: Option<u64>| metadata.is_file().then_some(total? + metadata.len());
            files.stored_bytes = add(files.stored_bytes);
            files.text_bytes = add(files.text_bytes).filter(|_| !is_packed);
            files.has_stdin |= is_stdin(path);
        }
        Ok(files)
    }

    /// Whether all are regular files, and any is packed.
    pub fn is_packed(&self) -> bool {
        self.stored_bytes.is_some() && self.text_bytes.is_none()
    }
}

/// The metadata, and whether it is a regular file that is packed.
fn probe(path: &Path) -> io::Result<(Metadata, bool)> {
    // Opening a named pipe would wait for its writer, and closing it would end that writer.
    let file = (is_stdin(path) || path.is_file()).then(|| open(path)).transpose()?;
    let metadata = file.as_ref().map_or_else(|| fs::metadata(path), File::metadata)?;
    if metadata.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    let mut head = [0; unpack::HEAD_BYTES];
    let len = match file {
        Some(file) if metadata.len() > 0 && metadata.is_file() => file.read_at(&mut head, 0)?,
        _ => 0,
    };
    Ok((metadata, Packing::of(&head[..len]).is_some()))
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

pub(super) fn open(path: &Path) -> io::Result<File> {
    if is_stdin(path) { duplicate(io::stdin()) } else { File::open(path) }
}

/// An input's name in messages.
pub(super) fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { report::name_of(path) }
}
