//! Keys, and the encryption of one block with XChaCha20-Poly1305.

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305, aead::inout::InOutBuf};

use super::format::{HEADER_BYTES, NONCE_BYTES, TAG_BYTES};
use crate::{
    bytes::array_at,
    error::{Error, Result, require, verify},
    memory::{Guarded, Pool, PoolLock, Shared},
};

const SALT_BYTES: usize = 16;

// The nonce is associated data too: Poly1305's vector code is fast only from a multiple of 64 on.
const _: () = assert!(HEADER_BYTES + NONCE_BYTES == 64);

/// A secret that blocks are encrypted and authenticated with. It is wiped on drop, and never
/// printed.
///
/// Each block's nonce starts with 16 bytes drawn for that block from a source of entropy. So any
/// number of processes can share a secret, and both sides of a `fork` or a snapshot can go on
/// writing. `spillmap_std::random_key` makes a key for one process.
///
/// ```
/// let key = spillmap::EncryptionKey::new([9; 32], spillmap_std::entropy);
/// ```
///
/// There is no salt to pass, and so none to repeat:
///
/// ```compile_fail,E0308
/// let key = spillmap::EncryptionKey::new([9; 32], [1; 16]);
/// ```
pub struct EncryptionKey {
    aead: XChaCha20Poly1305,
    entropy: fn(&mut [u8]) -> Result<(), i32>,
}

impl EncryptionKey {
    /// `entropy` fills a buffer from the system's random generator, as `spillmap_std::entropy`
    /// does. It is called once for each block, wherever a spill can run. The code of its failure
    /// reaches the writer in [`Error::EntropyFailed`], and the block is not written.
    ///
    /// A builder that is given the key draws twice, and refuses a source that repeats itself.
    pub fn new(secret: [u8; 32], entropy: fn(&mut [u8]) -> Result<(), i32>) -> Self {
        Self { aead: XChaCha20Poly1305::new((&secret).into()), entropy }
    }

    fn draw_salt(&self) -> Result<[u8; SALT_BYTES]> {
        let mut salt = [0; SALT_BYTES];
        (self.entropy)(&mut salt).map_err(|code| Error::EntropyFailed { code })?;
        Ok(salt)
    }
}

opaque_debug!(EncryptionKey);

struct Counted {
    key: EncryptionKey,
    /// The blocks sealed so far. It ends each nonce, so that even poor entropy repeats none within
    /// a process. Under a lock, since not every target has 64-bit atomics.
    blocks: Guarded<u64, PoolLock>,
}

/// A key in use. Clones share its count.
#[derive(Clone)]
pub(super) struct Cipher(Shared<Counted>);

/// Clones are equal.
impl PartialEq for Cipher {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_block(&other.0)
    }
}

impl Cipher {
    pub(super) fn new(pool: &Pool, key: EncryptionKey) -> Result<Self> {
        let varies = key.draw_salt()? != key.draw_salt()?;
        require(varies, "entropy", "a source that gives new bytes at each call")?;
        Shared::new(Counted { key, blocks: pool.guard(0) }, pool).map(Self)
    }

    /// Encrypts `plain` into `body`, or else `body` in place. Fills in the nonce at the end of
    /// `head`, and the tag.
    #[inline(never)]
    pub(super) fn seal(
        &self,
        head: &mut [u8],
        plain: Option<&[u8]>,
        body: &mut [u8],
        tag: &mut [u8],
    ) -> Result<()> {
        let Counted { key, blocks } = &*self.0;
        let count = blocks.with(|blocks| core::mem::replace(blocks, *blocks + 1));
        let nonce = &mut head[HEADER_BYTES..];
        nonce[..SALT_BYTES].copy_from_slice(&key.draw_salt()?);
        nonce[SALT_BYTES..].copy_from_slice(&count.to_le_bytes());
        let nonce = array_at::<NONCE_BYTES>(nonce, 0).into();
        let buffers = match plain {
            Some(plain) => InOutBuf::new(plain, body).ok(),
            None => Some((&mut *body).into()),
        };
        match buffers.map(|buffers| key.aead.encrypt_inout_detached(&nonce, head, buffers)) {
            Some(Ok(computed)) => tag.copy_from_slice(&computed),
            // Only unequal lengths and 256 GiB or more are refused. Even then, no plain text leaves.
            _ => body.fill(0),
        }
        Ok(())
    }

    /// Checks the tag, and only then decrypts `body`: into `plain`, or else in place.
    #[inline(never)]
    pub(super) fn open(
        &self,
        head: &[u8],
        body: &mut [u8],
        plain: Option<&mut [u8]>,
        tag: &[u8],
    ) -> Result<()> {
        let nonce = array_at::<NONCE_BYTES>(head, HEADER_BYTES).into();
        let tag = array_at::<TAG_BYTES>(tag, 0).into();
        let buffers = match plain {
            Some(plain) => InOutBuf::new(body, plain).ok(),
            None => Some(body.into()),
        };
        let aead = &self.0.key.aead;
        let opened =
            buffers.map(|buffers| aead.decrypt_inout_detached(&nonce, head, buffers, &tag));
        verify(opened == Some(Ok(())), "altered, or under another key")
    }
}
