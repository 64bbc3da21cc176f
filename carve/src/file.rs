//! The unnamed files that spills and mapped memory live in.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Makes a file in `folder` that has no name, and that only its owner may open.
///
/// # Errors
///
/// The system's, or one for an empty path, which would otherwise mean the working folder.
pub fn unnamed_file(folder: &Path) -> io::Result<File> {
    if folder.as_os_str().is_empty() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the path is empty"));
    }
    let file = tempfile::tempfile_in(folder)?;
    // A filesystem that has no modes, such as FAT, refuses this.
    let _ = file.set_permissions(Permissions::from_mode(0o600));
    Ok(file)
}
