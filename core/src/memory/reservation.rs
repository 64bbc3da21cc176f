//! Charges for memory that the caller allocates elsewhere.

use super::{Pool, Request};
use crate::error::Result;

impl Pool {
    /// Charges `bytes` that the caller allocates elsewhere.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`](crate::Error::OverBudget), if consumers cannot make room.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.record_peaks(self.charge(bytes, Request::Required)?);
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
    /// [`Error::OverBudget`](crate::Error::OverBudget), if it grows and consumers cannot make room.
    /// It is then as before.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        self.resize_with(bytes, Request::Required)
    }

    /// As [`resize`](Self::resize), for growth that the caller can do without. It takes only what
    /// [`Pool::optional_page`] would.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`](crate::Error::OverBudget), if it cannot grow in that way. It is then
    /// as before.
    pub fn resize_optional(&mut self, bytes: usize) -> Result<()> {
        self.resize_with(bytes, Request::Optional)
    }

    fn resize_with(&mut self, bytes: usize, request: Request) -> Result<()> {
        match bytes.checked_sub(self.bytes) {
            Some(more) => self.pool.record_peaks(self.pool.charge(more, request)?),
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
