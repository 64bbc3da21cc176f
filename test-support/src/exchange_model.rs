//! Checks an [`Exchange`] against plain queues. Every setup and every list of steps is valid.

use std::{mem, pin::Pin, task::Poll};

use spillmap::{
    BufferGuard, Error, Exchange, ExchangeReader, ExchangeStrategy, ExchangeWriter, Page, Pool,
    Spill, SpillBuilder, SpillJob,
};

use crate::{FailingStore, Plan, Rig, Wakes};

const LIMIT_BYTES: usize = 256 << 10;

/// The exchange's options. Each number is brought into its range.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
pub struct Setup {
    /// The strategy.
    pub is_selective: bool,
    /// From 1 to 6.
    pub subpartitions: u8,
    /// Up to 40 beyond the fewest allowed.
    pub extra_buffers: u8,
    /// From 1 to 700.
    pub buffer_bytes: u16,
    /// The store's sectors, from 1 to 512 bytes.
    pub sector_shift: u8,
    /// The unspilled, in-use and evicted percentages.
    pub percentages: [u8; 3],
}

/// One call. A number that picks something is taken modulo how many there are.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
pub enum Step {
    /// Writes to a subpartition up to one byte more than a buffer holds.
    Write(u8, u16),
    /// Flushes a subpartition.
    Flush(u8),
    /// Finishes the writer.
    Finish,
    /// Drops the writer.
    DropWriter,
    /// Makes a reader of a subpartition.
    NewReader(u8),
    /// Polls a reader, and keeps the guard or not.
    Read(u8, bool),
    /// Drops a reader.
    DropReader(u8),
    /// Drops a guard.
    DropGuard(u8),
    /// Never gives a guard back to the exchange. It is dropped only after that, since a real leak
    /// would add up over a fuzzer's runs.
    ForgetGuard(u8),
    /// Sets the pool's limit, in KiB.
    SetLimit(u8),
    /// Lets a rival ask for this many KiB, in place of what it had.
    Rival(u8),
    /// Asks for bytes back.
    Reclaim(u16),
    /// Makes the spill job, or drops it.
    ToggleJob,
    /// Polls the spill job.
    RunJob,
    /// Makes the allocator refuse everything, or stop doing so.
    RefuseAllocations(bool),
    /// Fails the write after this many.
    FailWrite(u8),
    /// Fails the read after this many.
    FailRead(u8),
    /// Flips a bit in the read after this many.
    CorruptRead(u8),
}

impl Setup {
    /// Any setup, most often with the default percentages.
    pub fn random(random: &mut fastrand::Rng) -> Self {
        Self {
            is_selective: random.bool(),
            subpartitions: random.u8(..),
            extra_buffers: random.u8(..),
            buffer_bytes: random.u16(..),
            sector_shift: random.u8(..),
            percentages: [50, 70, 40]
                .map(|usual| if random.bool() { usual } else { random.u8(..) }),
        }
    }
}

impl Step {
    /// A step of a typical mix. Of those that move data, `read_percent` are reads.
    pub fn random(random: &mut fastrand::Rng, read_percent: u8) -> Self {
        let pick = random.u8(..);
        match random.u16(..6000) {
            0 => Self::Finish,
            1 => Self::DropWriter,
            2 => Self::FailWrite(pick % 16),
            3 => Self::FailRead(pick % 16),
            4 => Self::CorruptRead(pick % 16),
            5..20 => Self::DropReader(pick),
            20..120 => Self::NewReader(pick),
            120..150 => Self::SetLimit(pick),
            150..180 => Self::Rival(pick),
            180..260 => Self::Reclaim(random.u16(..8000)),
            260..280 => Self::ToggleJob,
            280..400 => Self::RunJob,
            400..420 => Self::RefuseAllocations(pick < 80),
            420..424 => Self::ForgetGuard(pick),
            424..700 => Self::Flush(pick),
            700..1000 => Self::DropGuard(pick),
            _ if random.u8(..100) < read_percent => Self::Read(pick, random.u8(..6) == 0),
            _ => Self::Write(pick, random.u16(..)),
        }
    }
}

/// What a run came across, so that a test can tell that it was not idle.
#[derive(Clone, Copy, Debug)]
pub struct Coverage {
    /// The bytes that readers got from memory.
    pub from_memory: u64,
    /// The bytes that readers got from the store.
    pub from_store: u64,
    /// Whether a call said that it would block.
    pub blocked: bool,
    /// Whether the exchange failed.
    pub failed: bool,
}

#[derive(Clone, Default)]
struct Queue {
    buffers: Vec<Vec<u8>>,
    open: Vec<u8>,
    has_had_reader: bool,
}

struct Reader {
    real: ExchangeReader,
    subpartition: usize,
    next: usize,
    /// Set while it waits.
    wakes: Option<Wakes>,
}

struct Run<'a> {
    rig: &'a Rig,
    exchange: Exchange,
    writer: Option<ExchangeWriter>,
    job: Option<SpillJob>,
    readers: Vec<Reader>,
    guards: Vec<(BufferGuard, Vec<u8>)>,
    forgotten: Vec<(BufferGuard, Vec<u8>)>,
    rival: Option<Page>,
    queues: Vec<Queue>,
    is_selective: bool,
    most_readers: usize,
    contents: fastrand::Rng,
    end: Option<Result<(), Error>>,
    failure: Option<Error>,
    earlier_faults: usize,
    blocked: bool,
}

/// Runs `steps`, then reads all that is left. Panics at the first difference from the model.
pub fn check(setup: Setup, steps: &[Step]) -> Coverage {
    check_with(Spill::builder(), setup, steps)
}

/// As [`check`], with a codec or a key.
pub fn check_with(spill: SpillBuilder, setup: Setup, steps: &[Step]) -> Coverage {
    let store = FailingStore::device(1 << (setup.sector_shift % 10), u64::MAX);
    let rig = Rig::without_waits(Pool::builder(LIMIT_BYTES, 1), spill, store);
    let mut run = Run::new(&rig, setup);
    for &step in steps {
        run.apply(step);
        run.check_wakes();
    }
    assert!(rig.pool.peak() <= LIMIT_BYTES);
    let coverage = run.read_the_rest();
    let forgotten = mem::take(&mut run.forgotten);
    drop(run);
    assert!(forgotten.iter().all(|(guard, bytes)| **guard == **bytes), "a guard's bytes changed");
    coverage
}

impl<'a> Run<'a> {
    fn new(rig: &'a Rig, setup: Setup) -> Self {
        let subpartitions = usize::from(setup.subpartitions % 6) + 1;
        let most_readers = usize::from(setup.extra_buffers % 41) + 1;
        let [unspilled, in_use, evicted] = setup.percentages.map(|percent| percent.clamp(1, 100));
        let (writer, exchange) = Exchange::builder(&rig.pool, &rig.spill, subpartitions)
            .strategy(if setup.is_selective {
                ExchangeStrategy::Selective
            } else {
                ExchangeStrategy::Full
            })
            .buffers(2 * subpartitions + most_readers)
            .buffer_bytes(usize::from(setup.buffer_bytes % 700) + 1)
            .unspilled_percent(unspilled)
            .in_use_percent(in_use)
            .evicted_percent(evicted)
            .build()
            .unwrap();
        Self {
            rig,
            exchange,
            writer: Some(writer),
            job: None,
            readers: Vec::new(),
            guards: Vec::new(),
            forgotten: Vec::new(),
            rival: None,
            queues: vec![Queue::default(); subpartitions],
            is_selective: setup.is_selective,
            most_readers,
            contents: fastrand::Rng::with_seed(0),
            end: None,
            failure: None,
            earlier_faults: 0,
            blocked: false,
        }
    }

    fn apply(&mut self, step: Step) {
        let Rig { pool, store, allocator, .. } = self.rig;
        let subpartitions = self.queues.len();
        let subpartition = |pick| usize::from(pick) % subpartitions;
        let among = |pick, count| usize::from(pick).checked_rem(count);
        match step {
            Step::Write(pick, len) => self.write(subpartition(pick), len),
            Step::Flush(pick) => {
                let Some(writer) = &mut self.writer else { return };
                let result = writer.flush(subpartition(pick));
                self.queues[subpartition(pick)].flush();
                self.settle(result);
            }
            Step::Finish => {
                let Some(writer) = self.writer.take() else { return };
                self.queues.iter_mut().for_each(Queue::flush);
                self.settle(writer.finish());
                self.end = Some(Ok(()));
            }
            Step::DropWriter => {
                self.writer = None;
                self.end.get_or_insert(Err(Error::Abandoned));
            }
            Step::NewReader(pick) => self.add_reader(subpartition(pick)),
            Step::Read(pick, keeps) => {
                if let Some(reader) = among(pick, self.readers.len()) {
                    let read = self.read(reader);
                    self.guards.extend(read.filter(|_| keeps));
                }
            }
            Step::DropReader(pick) => {
                among(pick, self.readers.len()).map(|reader| self.readers.swap_remove(reader));
            }
            Step::DropGuard(pick) => {
                if let Some(guard) = among(pick, self.guards.len()) {
                    let (guard, expected) = self.guards.swap_remove(guard);
                    assert_eq!(*guard, expected, "a guard's bytes changed");
                }
            }
            Step::ForgetGuard(pick) => {
                let guard = among(pick, self.guards.len()).map(|at| self.guards.swap_remove(at));
                self.forgotten.extend(guard);
            }
            Step::SetLimit(kib) => pool.set_limit(usize::from(kib) << 10),
            Step::Rival(kib) => {
                self.rival = None;
                self.rival = pool.page(usize::from(kib) << 10).ok();
            }
            Step::Reclaim(bytes) => drop(pool.reclaim(bytes.into())),
            Step::ToggleJob => {
                let second = self.exchange.spill_job();
                assert_eq!(second.is_some(), self.job.is_none());
                self.job = second;
            }
            Step::RunJob => {
                let Some(job) = &mut self.job else { return };
                match Wakes::default().poll(|context| Pin::new(job).poll(context)) {
                    Poll::Ready(Err(error)) => drop(self.settle::<()>(Err(error))),
                    polled => assert_eq!(polled.is_ready(), self.writer.is_none()),
                }
            }
            Step::RefuseAllocations(refuses) => {
                allocator.faults().set(if refuses { Plan::From(0) } else { Plan::Never });
            }
            Step::FailWrite(after) | Step::FailRead(after) | Step::CorruptRead(after) => {
                let faults = match step {
                    Step::FailWrite(_) => store.writes(),
                    Step::FailRead(_) => store.reads(),
                    _ => store.lies(),
                };
                self.earlier_faults += faults.failed();
                faults.set(Plan::Once(after.into()));
            }
        }
    }

    fn write(&mut self, subpartition: usize, len: u16) {
        let Some(writer) = &mut self.writer else { return };
        let capacity = self.exchange.buffer_bytes();
        let mut bytes = vec![0; usize::from(len) % (capacity + 2)];
        // The zeros at the end let a codec shrink it.
        let random_len = self.contents.usize(..=bytes.len());
        self.contents.fill(&mut bytes[..random_len]);
        let result = writer.write(subpartition, &bytes);
        if let Err(Error::RecordTooLarge { .. }) = result {
            return assert!(bytes.len() > capacity);
        }
        assert!(result.is_err() || bytes.len() <= capacity);
        let queue = &mut self.queues[subpartition];
        if queue.open.len() + bytes.len() > capacity {
            queue.flush();
        }
        if result.is_ok() {
            queue.open.extend(bytes);
        }
        if queue.open.len() == capacity {
            queue.flush();
        }
        self.settle(result);
    }

    fn add_reader(&mut self, subpartition: usize) {
        let is_taken = self.is_selective && self.queues[subpartition].has_had_reader;
        match self.exchange.reader(subpartition) {
            Err(Error::AlreadyConsumed) => assert!(is_taken),
            Err(Error::BadOption { .. }) => assert_eq!(self.readers.len(), self.most_readers),
            Err(Error::OverBudget { .. } | Error::AllocatorRefused { .. }) => {
                assert!(!self.readers.is_empty(), "the first reader's buffer is reserved");
            }
            result => {
                let Some(real) = self.settle(result) else { return };
                assert!(!is_taken && self.readers.len() < self.most_readers);
                self.queues[subpartition].has_had_reader = true;
                self.readers.push(Reader { real, subpartition, next: 0, wakes: None });
            }
        }
    }

    fn read(&mut self, number: usize) -> Option<(BufferGuard, Vec<u8>)> {
        let reader = &mut self.readers[number];
        let expected = self.queues[reader.subpartition].buffers.get(reader.next).cloned();
        let wakes = Wakes::default();
        let polled = wakes.poll(|context| reader.real.poll_next(context));
        reader.wakes = polled.is_pending().then_some(wakes);
        match polled {
            Poll::Pending => assert_eq!((expected, self.end, self.failure), (None, None, None)),
            Poll::Ready(Err(Error::Abandoned)) => {
                assert_eq!((expected, self.end), (None, Some(Err(Error::Abandoned))));
            }
            Poll::Ready(result) => {
                let Some(guard) = self.settle(result)? else {
                    assert_eq!((expected, self.end), (None, Some(Ok(()))));
                    return None;
                };
                let reader = &mut self.readers[number];
                assert_eq!(Some(&*guard), expected.as_deref());
                assert_eq!(guard.index(), reader.next as u64);
                assert_eq!(guard.subpartition(), reader.subpartition);
                reader.next += 1;
                return Some((guard, expected?));
            }
        }
        None
    }

    /// Checks that an error has a cause, and that a failure latches.
    fn settle<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        let store = &self.rig.store;
        let faults = store.reads().failed() + store.writes().failed() + store.lies().failed();
        match (result.as_ref().err().copied(), self.failure) {
            (error, Some(_)) => assert_eq!(error, self.failure, "a failure did not latch"),
            (Some(Error::WouldBlock), None) => {
                let pinned = self.guards.len() + self.forgotten.len();
                assert!(pinned > self.queues.len(), "guards do not pin every buffer");
                self.blocked = true;
            }
            (Some(error), None) => {
                assert!(faults + self.earlier_faults > 0, "no fault explains: {error}");
                self.failure = Some(error);
            }
            (None, None) => {}
        }
        result.ok()
    }

    fn check_wakes(&self) {
        for Reader { subpartition, next, wakes, .. } in &self.readers {
            let has_news = *next < self.queues[*subpartition].buffers.len();
            if has_news || self.end.is_some() || self.failure.is_some() {
                assert!(wakes.iter().all(|wakes| wakes.count() == 1), "a wake-up was lost");
            }
        }
    }

    fn read_the_rest(&mut self) -> Coverage {
        self.apply(Step::Finish);
        self.check_wakes();
        while !self.guards.is_empty() {
            self.apply(Step::DropGuard(0));
        }
        let mut unread = 0..self.queues.len();
        loop {
            while let Some(last) = self.readers.len().checked_sub(1) {
                while self.read(last).is_some() {}
                self.readers.pop();
            }
            let Some(subpartition) = unread.next() else { break };
            self.add_reader(subpartition);
        }
        Coverage {
            from_memory: self.exchange.bytes_from_memory(),
            from_store: self.exchange.bytes_from_store(),
            blocked: self.blocked,
            failed: self.failure.is_some(),
        }
    }
}

impl Queue {
    fn flush(&mut self) {
        if !self.open.is_empty() {
            self.buffers.push(mem::take(&mut self.open));
        }
    }
}
