//! Every kind of public call, on input that takes it down its deepest paths.

#![expect(clippy::result_large_err, reason = "a refused map comes back in the error")]

use core::hint::black_box;
use core::ops::Range;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, Waker};

use spillmap::combine::{CombineError, Combiner, Count, State};
use spillmap::serializer::{BlockId, ChunkedBuffer, Serde, Sink, Source};
use spillmap::{
    Aggregator, AggregatorBuilder, BufferContext, Compression, Drain, Error, Exchange,
    ExchangeStrategy, Groups, Join, JoinBuilder, JoinHasher, JoinKind, KeyHasher, Map, Pool,
    Sorted, Sorter, Spill, SpillMap, Step, typed,
};

use super::{Host, Meter, RamDisk};

/// Rows that fit in the pool, and rows that overflow it several times.
const FEW: Range<usize> = 0..100;
const MANY: Range<usize> = 0..3000;
const KEY_BYTES: usize = 200;

static NOISE: [u8; MANY.end + KEY_BYTES] = {
    let (mut bytes, mut at, mut state) = ([0; _], 0, 1_u32);
    while at < bytes.len() {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        bytes[at] = (state >> 24) as u8;
        at += 1;
    }
    bytes
};

/// Distinct keys that overlap, and so compress. Their lengths are hidden from the optimizer.
fn rows(numbers: Range<usize>) -> impl Iterator<Item = (&'static [u8], &'static [u8])> {
    numbers.map(|at| black_box((&NOISE[at..][..KEY_BYTES], &NOISE[at..][..8])))
}

/// Splitting a partition gets nowhere with this, so operators go on to their last resort.
fn equal_hashes(_: &[u8]) -> u64 {
    0
}

/// A state that grows, and so moves.
#[derive(Clone)]
struct Concatenate;

impl Combiner for Concatenate {
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        state.extend(value)
    }

    fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        state.extend(value)
    }

    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        state.extend(later)
    }
}

pub fn all(meter: &mut Meter, host: &Host<'_>) -> Result<(), Error> {
    memory(meter, host)?;
    outer_joins(meter, host)?;
    spill_map(meter, host)?;
    typed(meter, host)?;
    shuffle(meter, host)?;
    map(meter, host)?;
    serializers(meter, host)?;
    let Host { pool, spill, .. } = *host;
    for variant in [false, true] {
        let counts = || Aggregator::builder(pool, spill, Count);
        let joins = |kind| Join::builder(pool, spill, kind);
        for input in [FEW, MANY] {
            aggregator(meter, pool, counts(), input.clone(), variant)?;
            sorter(meter, host, input.clone(), variant)?;
            join(meter, pool, joins(JoinKind::ProbeOuter), input, variant)?;
        }
        aggregator(meter, pool, Aggregator::builder(pool, spill, Concatenate), MANY, variant)?;
        aggregator(meter, pool, counts().hasher(equal_hashes), 0..1200, variant)?;
        join(meter, pool, joins(JoinKind::ProbeAnti).hasher(equal_hashes), 0..1200, variant)?;
    }
    column_sorter(meter, host)?;
    merged_siblings(meter, host)?;
    exchange(meter, host, ExchangeStrategy::Full)?;
    exchange(meter, host, ExchangeStrategy::Selective)
}

fn memory(meter: &mut Meter, &Host { pool, manager, .. }: &Host<'_>) -> Result<(), Error> {
    let spill = Spill::builder().plain().compression(Compression::Lz4);
    meter.call("SpillBuilder::build", || spill.build(pool, RamDisk))?;
    meter.call("SerializerManager::spill", || manager.spill(pool, RamDisk))?;
    meter.call("Pool::reserve", || pool.reserve(1000))?;
    let page = meter.call("Pool::page", || pool.page(1000))?;
    let buffer = meter.call("BufferContext::new", || BufferContext::new(pool, page, 8, 0, 0))?;
    meter.call("BufferContext's other calls", || {
        let guards = (buffer.start_spilling(), buffer.consume(1));
        buffer.release();
        drop((buffer, guards));
    });
    Ok(())
}

fn map(meter: &mut Meter, &Host { pool, spill, .. }: &Host<'_>) -> Result<(), Error> {
    let mut map = meter.call("Map::new", || Map::new(pool))?;
    meter.each("Map::append", rows(FEW), |(key, value)| map.append(key, value))?;
    meter.call("Map::reset", || map.reset());
    let keys = |numbers| rows(numbers).map(|(key, _)| key);
    meter.call("Map::update_batch", || map.update_batch(keys(FEW), &[0], |_, n| n[0] += 1))?;
    meter.call("Map::append_batch", || map.append_batch(rows(0..200)))?;
    meter.each("Map::get_or_insert", rows(0..300), |(key, value)| {
        map.get_or_insert(key, value).map(drop)
    })?;
    meter.call("Map::get_batch", || map.get_batch(keys(MANY), |_, found| _ = black_box(found)));
    meter.call("Map::get_all", || black_box(map.get_all(&NOISE[..KEY_BYTES]).count()));
    meter.call("Map::iter", || black_box(map.iter().count()));

    let mut drain = meter.call("Drain::new", || Drain::new(map, spill))?;
    meter.evict(pool);
    meter.repeat("Drain::next_record", || Ok(drain.next_record()?.is_some()))?;
    meter.call("drop of a Drain", || drop(drain));
    Ok(())
}

fn serializers(meter: &mut Meter, &Host { pool, manager, .. }: &Host<'_>) -> Result<(), Error> {
    let id = BlockId::shuffle(1);
    let sink = || ChunkedBuffer::new(pool);
    meter.call("serialize", || manager.serialize(pool, id, rows(FEW), sink()))?;
    meter.call("serialize_to_buffer", || manager.serialize_to_buffer(pool, id, rows(FEW)))?;

    // The last value is longer than a block.
    type Pair<'a> = (&'a [u8], Serde<[u32; 4]>);
    let values = rows(FEW).map(|(key, _)| key).chain([&NOISE[..]]);
    let mut writer = meter.call("writer", || manager.writer::<Pair, _>(pool, id, sink()))?;
    meter.each("Writer::write", values, |key| writer.write(&(key, Serde([7; 4]))))?;
    let buffer = meter.call("Writer::finish", || writer.finish())?;
    let mut reader =
        meter.call("reader", || manager.reader::<Pair, _>(pool, id, buffer.source()))?;
    meter.repeat("Reader::next_value", || Ok(reader.next_value()?.is_some()))?;
    drop(reader);

    let mut writer = meter.call("wrap_sink", || manager.wrap_sink(pool, id, sink()))?;
    meter.call("ByteWriter::write", || writer.write(&NOISE))?;
    let buffer = meter.call("ByteWriter::finish", || writer.finish())?;
    let mut reader =
        meter.call("wrap_source", || manager.wrap_source(pool, id, buffer.source()))?;
    meter.repeat("ByteReader::read", || Ok(reader.read(&mut [0; 16])? > 0))?;
    drop(reader);

    let mut map = Map::new(pool)?;
    map.append_batch(rows(FEW))?;
    let buffer = meter.call("write_map", || manager.write_map(pool, id, &map, sink()))?;
    meter.call("read_map", || manager.read_map(Map::builder(pool), id, buffer.source()))?;
    Ok(())
}

/// `as_family` adds a sibling, and asks for sorted groups.
fn aggregator(
    meter: &mut Meter,
    pool: &Pool,
    builder: AggregatorBuilder<'_, impl Combiner + Clone, impl KeyHasher + Clone + Send + 'static>,
    input: Range<usize>,
    as_family: bool,
) -> Result<(), Error> {
    let mut first = meter.call("AggregatorBuilder::build", || builder.build())?;
    let sibling = as_family.then(|| meter.call("Aggregator::sibling", || first.sibling()));
    let twice = || rows(input.clone()).flat_map(|row| [row; 2]);
    meter.call("Aggregator::push_batch", || first.push_batch(twice()))?;
    meter.each("Aggregator::push", rows(FEW), |(key, value)| first.push(key, value))?;
    if input != FEW {
        meter.evict(pool);
    }
    meter.each("Aggregator::push_state", rows(FEW), |(key, _)| first.push_state(key, &[0; 8]))?;

    let finish = |meter: &mut Meter, aggregator: Aggregator<_, _>| match as_family {
        true => meter.call("Aggregator::finish_sorted", || aggregator.finish_sorted()),
        false => meter.call("Aggregator::finish", || aggregator.finish()),
    };
    let sibling = sibling.map(|sibling| finish(meter, sibling?)).transpose()?;
    for mut groups in [Some(finish(meter, first)?), sibling].into_iter().flatten() {
        meter.call("Groups::next_record", || groups.next_record().map(drop))?;
        meter.evict(pool);
        meter.repeat("Groups::next_record", || Ok(groups.next_record()?.is_some()))?;
        meter.call("drop of Groups", || drop(groups));
    }
    Ok(())
}

fn merged_siblings(meter: &mut Meter, &Host { pool, spill, .. }: &Host<'_>) -> Result<(), Error> {
    let mut first = Sorter::new(pool, spill)?;
    let mut sorters = [meter.call("Sorter::sibling", || first.sibling())?, first];
    sorters.iter_mut().try_for_each(|sorter| sorter.push_batch(rows(MANY)))?;
    let [a, b] = sorters.map(Sorter::finish);
    let cursors = [a?, b?];
    let mut sorted = meter.call("Sorted::merge", || Sorted::merge(cursors))?;
    read_ahead(meter, sorted.read_ahead());
    meter.repeat("merged Sorted::next_record", || Ok(sorted.next_record()?.is_some()))?;
    drop(sorted);

    let mut first = Aggregator::new(pool, spill, Count)?;
    let mut counts = [first.sibling()?, first];
    counts.iter_mut().try_for_each(|counts| counts.push_batch(rows(MANY)))?;
    let [a, b] = counts.map(Aggregator::finish_sorted);
    let cursors = [a?, b?];
    let mut groups = meter.call("Groups::merge", || Groups::merge(cursors))?;
    read_ahead(meter, groups.read_ahead());
    meter.repeat("merged Groups::next_record", || Ok(groups.next_record()?.is_some()))
}

fn read_ahead(meter: &mut Meter, job: impl Future<Output = ()>) {
    let (mut job, context) = (pin!(job), &mut Context::from_waker(Waker::noop()));
    meter.call("merged cursor's read_ahead", || {
        (0..100).all(|_| job.as_mut().poll(context).is_pending())
    });
}

/// A sorter of fixed widths, with a limit, that is read in every other way.
fn column_sorter(meter: &mut Meter, &Host { pool, spill, .. }: &Host<'_>) -> Result<(), Error> {
    let builder = Sorter::builder(pool, spill).fixed_width::<8, 8>().limit(30_000);
    let mut sorter = meter.call("SorterBuilder::build", || builder.build())?;
    let column = NOISE.as_chunks().0;
    meter.each("Sorter::push_columns", 0..200, |_| Ok(sorter.push_columns(column, column)?))?;
    let mut sorted = meter.call("Sorter::finish", || sorter.finish())?;
    meter.call("Sorted::step", || sorted.step(usize::MAX, Waker::noop()))?;
    meter.call("Sorted::next_columns", || sorted.next_columns().map(drop))?;
    let mut keys = meter.call("Sorted::by_key", || sorted.by_key())?;
    meter.repeat("ByKey::next_key", || Ok(keys.next_key()?.is_some()))
}

fn sorter(
    meter: &mut Meter,
    &Host { pool, spill, .. }: &Host<'_>,
    input: Range<usize>,
    reversed: bool,
) -> Result<(), Error> {
    let builder = Sorter::builder(pool, spill);
    let mut sorter = match reversed {
        true => meter.call("SorterBuilder::build", || builder.order(|a, b| b.cmp(a)).build())?,
        false => meter.call("SorterBuilder::build", || builder.build())?,
    };
    meter.call("Sorter::push_batch", || sorter.push_batch(rows(input.clone())))?;
    if input != FEW {
        // More runs than one merge can take.
        for _ in 0..40 {
            meter.evict(pool);
            meter.each("Sorter::push", rows(FEW), |(key, value)| sorter.push(key, value))?;
        }
        let mut map = Map::new(pool)?;
        map.append_batch(rows(FEW))?;
        meter.call("Sorter::push_map", || sorter.push_map(map))?;
        meter.each("Sorter::push", rows(input), |(key, value)| sorter.push(key, value))?;
    }
    let mut sorted = meter.call("Sorter::finish", || sorter.finish())?;
    meter.call("Sorted::next_record", || sorted.next_record().map(drop))?;
    meter.evict(pool);
    meter.repeat("Sorted::next_record", || Ok(sorted.next_record()?.is_some()))?;
    meter.call("drop of Sorted", || drop(sorted));
    Ok(())
}

/// With `evicts`, the build side is sent to the store in the middle of probing.
fn join(
    meter: &mut Meter,
    pool: &Pool,
    builder: JoinBuilder<'_, impl JoinHasher>,
    input: Range<usize>,
    evicts: bool,
) -> Result<(), Error> {
    let mut join = meter.call("JoinBuilder::build", || builder.build())?;
    meter.each("Join::push", rows(FEW), |(key, value)| join.push(key, value))?;
    meter.call("Join::push_batch", || join.push_batch(rows(input.clone())))?;
    meter.each("Join::push", rows(FEW), |(key, value)| join.push(key, value))?;
    let mut probe = meter.call("Join::finish", || join.finish())?;
    drop(meter.call("Probe::sibling", || probe.sibling())?);
    for _ in 0..2 {
        let mut matches = probe.matches(rows(0..300));
        meter.repeat("Matches::next_answer", || Ok(matches.next_answer()?.is_some()))?;
        if evicts {
            meter.evict(pool);
        }
    }
    let mut remaining = meter.call("Probe::finish", || probe.finish())?;
    meter.call("Remaining::next_row", || remaining.next_row().map(drop))?;
    meter.evict(pool);
    meter.repeat("Remaining::next_row", || Ok(remaining.next_row()?.is_some()))?;
    meter.call("drop of Remaining", || drop(remaining));
    Ok(())
}

/// Joins that mark their build rows and filter their pairs: two siblings, and one in columns.
fn outer_joins(meter: &mut Meter, &Host { pool, spill, .. }: &Host<'_>) -> Result<(), Error> {
    let builder = || Join::builder(pool, spill, JoinKind::FullOuter);
    let filtered = meter.call("JoinBuilder::filter", || builder().filter(|_| black_box(true)));
    let mut first = meter.call("JoinBuilder::build", || filtered.max_record_bytes(256).build())?;
    let mut joins = [meter.call("Join::sibling", || first.sibling())?, first];
    for join in &mut joins {
        meter.call("outer Join::push_batch", || join.push_batch(rows(MANY)))?;
    }
    let [a, b] = joins.map(|join| meter.call("outer Join::finish", || join.finish()));
    let mut probes = [a?, b?];
    for probe in &mut probes {
        let mut matches = probe.matches(rows(1000..MANY.end));
        meter.repeat("outer Matches::next_answer", || Ok(matches.next_answer()?.is_some()))?;
    }
    for remaining in probes.map(|probe| meter.call("outer Probe::finish", || probe.finish())) {
        let mut remaining = remaining?;
        meter.call("outer Remaining::step", || remaining.step(usize::MAX, Waker::noop()))?;
        meter.evict(pool);
        meter.repeat("outer Remaining::next_row", || Ok(remaining.next_row()?.is_some()))?;
    }

    let column = NOISE.as_chunks().0;
    let mut join = meter.call("JoinBuilder::build", || builder().fixed_width::<8, 8>().build())?;
    meter.each("Join::push_columns", 0..50, |_| Ok(join.push_columns(column, column)?))?;
    let mut joined = meter.call("Join::probe", || join.probe(column.iter().zip(column)))?;
    meter.repeat("Joined::next_columns", || Ok(joined.next_columns()?.is_some()))
}

fn spill_map(meter: &mut Meter, &Host { pool, spill, .. }: &Host<'_>) -> Result<(), Error> {
    let mut map = meter.call("SpillMap::new", || SpillMap::new(pool, spill))?;
    meter.each("SpillMap::insert", rows(0..1000), |(key, value)| map.insert(key, value))?;
    meter.evict(pool);
    meter.each("SpillMap::insert_if_absent", rows(MANY), |(key, value)| {
        map.insert_if_absent(key, value).map(drop)
    })?;
    meter.each("SpillMap::get", rows(MANY), |(key, _)| map.get(key).map(drop))?;
    meter.each("SpillMap::remove", rows(0..1000), |(key, _)| map.remove(key))?;
    let keys = NOISE.as_chunks::<8>().0;
    let entries: [_; 100] = core::array::from_fn(|at| (&keys[at], []));
    meter.call("SpillMap's batches", || map.insert_if_absent_batch(&entries, |_, _| {}))?;
    meter.call("SpillMap's batches", || map.get_batch(keys, |_, found| _ = black_box(found)))?;
    meter.evict(pool);
    meter.repeat("SpillMap::step", || Ok(map.step(usize::MAX)? == Step::Working))?;
    meter.each("SpillMap::insert", rows(FEW), |(key, value)| map.insert(key, value))?;
    let mut entries = meter.call("SpillMap::finish", || map.finish())?;
    meter.repeat("Entries::next_record", || Ok(entries.next_record()?.is_some()))?;
    meter.call("drop of Entries", || drop(entries));
    Ok(())
}

/// The typed layer, over the operator with the deepest constructor and the one with the deepest cursor.
fn typed(meter: &mut Meter, &Host { pool, spill, .. }: &Host<'_>) -> Result<(), Error> {
    let counts = || typed::Aggregator::<&[u8], (), _>::new(pool, spill, Count);
    let mut counts = meter.call("typed constructors", counts)?;
    meter.each("typed pushes", rows(MANY), |(key, _)| counts.push(key, ()))?;
    let mut groups = meter.call("typed pushes", || counts.finish())?;
    meter.repeat("typed cursors", || Ok(groups.next_record()?.is_some()))?;
    drop(groups);

    let join = || typed::Join::<&[u8], &[u8], &[u8]>::new(pool, spill, JoinKind::Inner);
    let mut join = meter.call("typed constructors", join)?;
    meter.each("typed pushes", rows(MANY), |(key, value)| join.push(key, value))?;
    let mut joined = meter.call("typed pushes", || join.probe(rows(MANY)))?;
    meter.repeat("typed cursors", || Ok(joined.next_row()?.is_some()))
}

fn shuffle(meter: &mut Meter, &Host { pool, spill, manager }: &Host<'_>) -> Result<(), Error> {
    let context = &mut Context::from_waker(Waker::noop());
    let mut shuffle =
        meter.call("typed shuffle", || manager.shuffle::<&[u8]>(pool, spill, 1, 1))?;
    let (mut writer, mut reader) = (shuffle.writer(0)?, shuffle.reader(0)?);
    meter.each("ShuffleWriter", rows(MANY), |(key, _)| writer.write(0, &key))?;
    meter.call("ShuffleWriter", || writer.finish())?;
    meter.repeat("ShuffleReader", || {
        Ok(matches!(pin!(reader.next_value()).poll(context)?, Poll::Ready(Some(_))))
    })
}

fn exchange(
    meter: &mut Meter,
    &Host { pool, spill, .. }: &Host<'_>,
    strategy: ExchangeStrategy,
) -> Result<(), Error> {
    let context = &mut Context::from_waker(Waker::noop());
    let builder = Exchange::builder(pool, spill, 1).strategy(strategy).buffer_bytes(4 << 10);
    let (mut writer, exchange) = meter.call("ExchangeBuilder::build", || builder.build())?;
    let mut reader = meter.call("Exchange::reader", || exchange.reader(0))?;
    meter.each("ExchangeWriter::write", rows(MANY), |(key, _)| writer.write(0, key))?;
    meter.call("ExchangeWriter::flush", || writer.flush(0))?;
    meter.evict(pool);

    let mut job = exchange.spill_job().expect("it is the first");
    meter.each("ExchangeWriter::write", rows(0..300), |(key, _)| writer.write(0, key))?;
    meter.call("ExchangeWriter::finish", || writer.finish())?;
    let ended = meter.call("SpillJob::poll", || Pin::new(&mut job).poll(context));
    assert_eq!(ended, Poll::Ready(Ok(())));
    meter.repeat("ExchangeReader::poll_next", || {
        Ok(matches!(reader.poll_next(context)?, Poll::Ready(Some(_))))
    })?;
    meter.call("drop of an Exchange", || drop((job, reader, exchange)));
    Ok(())
}
