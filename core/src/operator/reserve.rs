//! Enlarging a reserve, for a longer record or a heavier load.

use super::{Sizing, Spillable};
use crate::{
    error::{Error, Failure, Result},
    memory::{Pool, Request},
};

/// The state of an operator whose reserve starts small.
pub(crate) trait Enlarge: Spillable {
    fn sizing(&mut self) -> &mut Sizing;

    fn pool(&self) -> &Pool;

    /// Grows each part of the reserve to `sizing`, and keeps its contents. A refusal may leave only
    /// some parts grown, so the coder must grow last. Otherwise it could write blocks that are too
    /// long for a reader.
    fn grow(&mut self, sizing: &Sizing, request: Request) -> Result<()>;

    /// Makes sure that the reserve holds a record of `bytes`. If the pool is short, the operator
    /// gives up its own memory first. A refusal changes nothing else, and can be repeated.
    #[inline(always)]
    fn admit_record(&mut self, bytes: usize) -> Result<(), Failure> {
        if bytes <= self.sizing().usual_record { Ok(()) } else { self.enlarge_for_record(bytes) }
    }

    #[cold]
    #[inline(never)]
    fn enlarge_for_record(&mut self, bytes: usize) -> Result<(), Failure> {
        let max_bytes = self.sizing().max_record;
        if bytes > max_bytes {
            return Err(Failure::Refusal(Error::RecordTooLarge { bytes, max_bytes }));
        }
        let larger = self.sizing().for_record(bytes);
        if bytes > self.sizing().record {
            return self.enlarge_or_flush(larger);
        }
        // The record fits as it is, so room for a longer one is not worth a flush.
        let _refused = self.enlarge(larger, Request::Required);
        Ok(())
    }

    fn enlarge_or_flush(&mut self, sizing: Sizing) -> Result<(), Failure> {
        if self.enlarge(sizing, Request::Required).is_err() {
            self.give_up(usize::MAX)?;
            self.enlarge(sizing, Request::Required).map_err(Failure::Refusal)?;
        }
        Ok(())
    }

    /// Moves to larger blocks and more partitions as the rows in memory grow to `load_bytes`.
    #[inline(always)]
    fn adapt_to_load(&mut self, load_bytes: usize) {
        if load_bytes >= self.sizing().next_load {
            self.enlarge_for_load(load_bytes);
        }
    }

    #[cold]
    #[inline(never)]
    fn enlarge_for_load(&mut self, load_bytes: usize) {
        let share = self.pool().share();
        self.sizing().next_load = load_bytes.saturating_mul(2);
        if let Some(larger) = self.sizing().for_load(load_bytes, share) {
            let _refused = self.enlarge(larger, Request::Optional);
        }
    }

    fn enlarge(&mut self, sizing: Sizing, request: Request) -> Result<()> {
        self.pool().clone().as_reserve(|| self.grow(&sizing, request))?;
        *self.sizing() = sizing;
        Ok(())
    }
}
