//! What protects a block, and whether it is compressed: the choices that a coder carries out.

use xxhash_rust::xxh3::xxh3_64;

#[cfg(feature = "encrypt")]
use super::cipher::{Cipher, EncryptionKey};
use super::{
    compression::{Compression, Compressor},
    format::{CHECKSUM_BYTES, HEADER_BYTES, NONCE_BYTES, TAG_BYTES},
    secrecy::admit_key,
};
use crate::{
    error::{Result, verify},
    memory::Pool,
};

/// What a builder collects. It becomes a [`Codec`] once there is a pool to keep the key in.
#[derive(Debug, Default)]
pub(crate) struct CodecOptions {
    pub(crate) compression: Compression,
    #[cfg(feature = "encrypt")]
    pub(crate) key: Option<EncryptionKey>,
}

impl CodecOptions {
    #[cfg_attr(not(feature = "encrypt"), expect(unused_variables))]
    pub(crate) fn build(self, pool: &Pool) -> Result<Codec> {
        #[cfg(feature = "encrypt")]
        if self.key.is_some() {
            admit_key(pool)?;
        }
        Ok(Codec {
            compresses: self.compression != Compression::None,
            #[cfg(feature = "encrypt")]
            cipher: self.key.map(|key| Cipher::new(pool, key)).transpose()?,
        })
    }
}

/// How payloads are compressed and encrypted.
#[derive(Clone)]
pub(crate) struct Codec {
    pub(crate) compresses: bool,
    #[cfg(feature = "encrypt")]
    cipher: Option<Cipher>,
}

impl Codec {
    pub(crate) fn encrypts(&self) -> bool {
        #[cfg(feature = "encrypt")]
        return self.cipher.is_some();
        #[cfg(not(feature = "encrypt"))]
        false
    }

    /// Whether `other` compresses as this one does, and has the same key.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        #[cfg(feature = "encrypt")]
        if self.cipher != other.cipher {
            return false;
        }
        self.compresses == other.compresses
    }

    /// Checks that `pool` may hold the rows that this codec encodes.
    pub(super) fn admit(&self, pool: &Pool) -> Result<()> {
        if self.encrypts() { admit_key(pool) } else { Ok(()) }
    }

    /// The bytes before a block's body.
    pub(super) fn head_bytes(&self) -> usize {
        HEADER_BYTES + if self.encrypts() { NONCE_BYTES } else { 0 }
    }

    /// The bytes after it.
    pub(super) fn trailer_bytes(&self) -> usize {
        if self.encrypts() { TAG_BYTES } else { CHECKSUM_BYTES }
    }

    /// The bytes that a block has beside its payload.
    pub(crate) fn overhead(&self) -> usize {
        self.head_bytes() + self.trailer_bytes()
    }

    /// The bytes that a [`Coder`](super::Coder) takes.
    pub(crate) fn scratch_bytes(&self, block_bytes: usize) -> usize {
        Self::scratch_bytes_for(self.compresses, block_bytes)
    }

    pub(crate) fn scratch_bytes_for(compresses: bool, block_bytes: usize) -> usize {
        block_bytes
            + if compresses { Compressor::slack(block_bytes) + Compressor::BYTES } else { 0 }
    }

    /// The bytes of the page that blocks are put together in.
    pub(super) fn page_bytes(&self, block_bytes: usize) -> usize {
        block_bytes + if self.compresses { Compressor::slack(block_bytes) } else { 0 }
    }

    /// Completes a block that has its header. The body is made of `raw`, which has its length, or
    /// else is there already.
    pub(super) fn seal(&self, block: &mut [u8], raw: Option<&[u8]>) -> Result<()> {
        let (covered, trailer) = block.split_at_mut(block.len() - self.trailer_bytes());
        #[cfg(feature = "encrypt")]
        if let Some(cipher) = &self.cipher {
            let (head, body) = covered.split_at_mut(self.head_bytes());
            return cipher.seal(head, raw, body, trailer);
        }
        if let Some(raw) = raw {
            covered[HEADER_BYTES..].copy_from_slice(raw);
        }
        trailer.copy_from_slice(&xxh3_64(covered).to_le_bytes());
        Ok(())
    }

    /// Checks a block, and only then puts its plain body in `raw`, which has its length, or else
    /// where it lies.
    pub(super) fn open(&self, block: &mut [u8], raw: Option<&mut [u8]>) -> Result<()> {
        let (covered, trailer) = block.split_at_mut(block.len() - self.trailer_bytes());
        #[cfg(feature = "encrypt")]
        if let Some(cipher) = &self.cipher {
            let (head, body) = covered.split_at_mut(self.head_bytes());
            return cipher.open(head, body, raw, trailer);
        }
        verify(*trailer == xxh3_64(covered).to_le_bytes(), "wrong checksum")?;
        if let Some(raw) = raw {
            raw.copy_from_slice(&covered[HEADER_BYTES..]);
        }
        Ok(())
    }
}
