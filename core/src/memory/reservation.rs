//! Charges for memory that the caller allocates elsewhere.

use super::{Pool, Request};
use crate::error::Result;

impl Pool {
    /// Charges `bytes` that the caller allocates elsewhere.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`], if consumers cannot make room.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.charge(bytes, Request::Required)?;
        self.backend().reservation_changed(0, bytes);
        Ok(Reservation { pool: self.clone(), bytes })
    }
}

/// A charge for memory that lives outside the pool, from [`Pool::reserve`]. It ends on drop.
#[derive(Debug)]
pub struct Reservation {
    pool: Pool,
    bytes: usize,
}

impl Reservation {
    /// The bytes charged.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the charge to `bytes`.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`], if it grows and consumers cannot make room. It is then as before.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        match bytes.checked_sub(self.bytes) {
            Some(more) => self.pool.charge(more, Request::Required)?,
            None => self.pool.uncharge(self.bytes - bytes),
        }
        self.pool.backend().reservation_changed(self.bytes, bytes);
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.uncharge(self.bytes);
        self.pool.backend().reservation_changed(self.bytes, 0);
    }
}
