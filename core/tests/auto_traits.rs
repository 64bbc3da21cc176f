//! Which types can cross threads. A private field could change that unseen, and break a user.

use spillmap::{
    combine::{CombineError, Count},
    serializer::{ChunkedBuffer, Compact, Reader, Writer},
    *,
};

const fn shared<T: Send + Sync + Unpin + 'static>() {}
const fn sent<T: Send + Unpin + 'static>() {}
const fn error<T: std::error::Error + Send + Sync + 'static>() {}

const _: () = {
    shared::<Pool>();
    shared::<Page>();
    shared::<Reservation>();
    shared::<Region>();
    shared::<Spill>();
    shared::<Map>();
    shared::<Exchange>();
    shared::<BufferContext>();
    shared::<BufferGuard>();
    shared::<SerializerManager<Compact>>();
    shared::<ChunkedBuffer>();

    sent::<Aggregator<Count>>();
    sent::<Groups<Count>>();
    sent::<Sorter>();
    sent::<Sorted>();
    sent::<spillmap::ByKey<spillmap::Fixed<8, 8>>>();
    sent::<SpillMap>();
    sent::<Entries>();
    sent::<Join>();
    sent::<Probe>();
    sent::<Remaining>();
    sent::<Drain>();
    sent::<typed::Aggregator<&str, (), Count>>();
    sent::<typed::Groups<u64, (), Count>>();
    sent::<typed::Sorter<String, u8>>();
    sent::<typed::Sorted<u8, u8>>();
    sent::<typed::Join<u32, &str, ()>>();
    sent::<Shuffle<&str, Compact>>();
    sent::<ShuffleWriter<&str, Compact>>();
    sent::<ShuffleReader<&str, Compact>>();
    sent::<ExchangeWriter>();
    sent::<ExchangeReader>();
    sent::<SpillJob>();
    sent::<SpillGuard>();
    sent::<SpillEnd>();
    sent::<Writer<u64, Compact, ChunkedBuffer>>();
    sent::<Reader<u64, Compact, &[u8]>>();

    error::<Error>();
    error::<BatchError>();
    error::<Refused<Map>>();
    error::<StoreError>();
    error::<CombineError>();
};
