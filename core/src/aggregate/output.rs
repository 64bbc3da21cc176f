//! An aggregator after its input: it groups one partition at a time, and gives the groups out.

use core::{mem, task::Waker};

use super::{
    combiner::Combiner,
    grouping::{Grouping, Stage, Storage},
    intake::Fold,
    mode::Intake,
    table::{GroupTable, Position},
};
use crate::{
    error::{Error, Failure, Result},
    map::KeyHasher,
    operator::{Budget, Enlarge, Produce, Results, Step},
    partition::{Partition, Sibling},
};

impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Grouping<C, H, L> {
    /// Ends the input.
    pub(super) fn finish(&mut self, sorted: bool) -> Result<()> {
        (self.must_sort, self.stage) = (sorted, Stage::Table(Position::default()));
        let Storage { sibling, partitions, pool, .. } = &mut *self.storage;
        if !partitions.is_splitting() {
            if sibling.is_none() {
                return Ok(());
            }
            // Siblings exchange their groups as partitions. These groups have fitted in memory, so
            // their partitions stay there too, until the pool asks for it.
            partitions.tape.hold_in_memory(pool);
        }
        self.flush_table()?;
        (self.intake, self.stage) = (Intake::default(), Stage::NextPartition);
        let Storage { sibling, partitions, .. } = &mut *self.storage;
        partitions.end_side(0, &mut { Budget::UNLIMITED })?;
        partitions.end_split();
        sibling.iter_mut().try_for_each(|sibling| sibling.publish(partitions))
    }

    #[inline(never)]
    fn next_partition(&mut self, budget: &mut Budget, waker: Option<&Waker>) -> Result<()> {
        let storage = &mut *self.storage;
        // Empty partitions are charged too, or one step could pass over any number of them.
        budget.spend(storage.sizing.min_block);
        let next = match (storage.partitions.pop(), &mut storage.sibling) {
            (None, Some(sibling)) => {
                sibling.claim(waker)?.map(|(_, rows)| Partition::new([rows], 1))
            }
            (own, _) => own,
        };
        match next {
            Some(partition) if partition.sides[0].bytes() == 0 => {}
            Some(partition) => {
                storage.reader.open(partition.sides[0]);
                (storage.source, self.stage) = (partition, Stage::Loading);
            }
            None => {
                storage.table.shrink();
                let must_merge = mem::take(&mut self.must_sort);
                self.stage = if must_merge { Stage::Merging { held: None } } else { Stage::Done };
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn load_block(&mut self, budget: &mut Budget) -> Result<()> {
        self.adapt_to_load(self.storage.table.bytes());
        let Storage { partitions, reader, sibling, .. } = &mut *self.storage;
        if !partitions.fill(reader, sibling, budget)? {
            self.stage = Stage::Table(Position::default());
            return Ok(());
        }
        let mut rows = mem::take(reader.frames_mut());
        let fits = L::fold_block(self, &mut rows);
        // A state that has grown may have enlarged the reserve, and with it the reader.
        self.storage.reader.frames_mut().take_back(rows);
        if !fits? {
            self.abandon_loading();
        }
        Ok(())
    }

    #[inline(never)]
    fn split(&mut self, budget: &mut Budget) -> Result<()> {
        let Storage { partitions, reader, sibling, source, pool, .. } = &mut *self.storage;
        let hasher = &self.hasher;
        if partitions.resplit(0, reader, sibling, budget, |split, key| {
            split.partition_of(hasher.hash(key))
        })? {
            pool.count_spill();
            // A part that has most of its source's bytes has a key or a hash that no split divides.
            for part in partitions.end_split() {
                part.can_split = part.sides[0].bytes() <= source.sides[0].bytes() / 4 * 3;
            }
            self.stage = Stage::NextPartition;
        }
        Ok(())
    }

    #[inline(never)]
    fn give_from_table(&mut self, position: Position, budget: &mut Budget) -> Result<()> {
        let Storage { table, reader, results, sizing, source, .. } = &mut *self.storage;
        if !reader.frames().is_empty() {
            return self.sort_rows(budget);
        }
        let rows = if self.must_sort { reader.frames_mut() } else { &mut results.frames };
        rows.clear();
        // At level 0 no partition follows that could reuse the table's memory.
        self.stage =
            match table.move_out(position, rows, sizing.block, source.level == 0, budget)? {
                Some(next) => Stage::Table(next),
                None if self.must_sort => Stage::Sorting,
                None => Stage::NextPartition,
            };
        Ok(())
    }

    #[inline(never)]
    fn give_from_run(&mut self, budget: &mut Budget) -> Result<()> {
        let Storage { partitions, reader, sibling, results, .. } = &mut *self.storage;
        if !partitions.fill(reader, sibling, budget)? {
            self.stage = Stage::NextPartition;
        }
        reader.frames_mut().drain().try_for_each(|group| results.frames.push_within_capacity(group))
    }

    #[inline(never)]
    fn sort_block(&mut self, budget: &mut Budget) -> Result<()> {
        let Storage { partitions, reader, sibling, .. } = &mut *self.storage;
        if partitions.fill(reader, sibling, budget)? {
            return self.sort_rows(budget);
        }
        self.stage =
            if self.must_sort { Stage::NextPartition } else { Stage::Merging { held: None } };
        Ok(())
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Produce for Grouping<C, H, L> {
    type Layout = L;

    fn results(&mut self) -> &mut Results<L> {
        &mut self.storage.results
    }

    fn produce(&mut self, budget: &mut Budget, waker: Option<&Waker>) -> Result<Step, Failure> {
        while self.storage.results.frames.is_empty() && !budget.is_spent() {
            match self.stage {
                Stage::NextPartition => match self.next_partition(budget, waker) {
                    Err(Error::WouldBlock) => return Ok(Step::Waiting),
                    other => other?,
                },
                Stage::Loading => self.load_block(budget)?,
                Stage::Splitting => self.split(budget)?,
                Stage::Sorting => self.sort_block(budget)?,
                Stage::Table(position) => self.give_from_table(position, budget)?,
                Stage::Copying => self.give_from_run(budget)?,
                Stage::Merging { .. } => self.give_from_sort(budget)?,
                Stage::Input | Stage::Done => {
                    self.storage.sibling.iter_mut().try_for_each(Sibling::finish)?;
                    return Ok(Step::Ready);
                }
            }
        }
        Ok(Step::Working)
    }
}
