//! A map as a stream of compact pairs of bytes. No hash is in it, so any process can read it.

use core::marker::PhantomData;

use super::{
    compact::Compact,
    group::{Contents, GroupReader, GroupWriter},
    manager::{SerializerManager, write_all},
    policy::BlockId,
    typed::Writer,
    value::{Picked, Value},
};
use crate::{
    block::{Sink, Source},
    error::Result,
    map::{KeyHasher, Map, MapBuilder},
    memory::Pool,
};

type Record<'a> = (&'a [u8], &'a [u8]);

impl<D> SerializerManager<D> {
    /// Writes every key and value of `map` to `sink`, in order, and returns the sink. Without a
    /// key, equal maps give equal bytes.
    ///
    /// ```
    /// use spillmap::Map;
    /// use spillmap::serializer::{BlockId, Compact, SerializerManager};
    /// use spillmap_std::Io;
    ///
    /// let pool = spillmap_std::pool(1 << 20)?;
    /// let manager = SerializerManager::builder(Compact).build(&pool)?;
    /// let mut map = Map::new(&pool)?;
    /// map.append(b"pear", b"green")?;
    /// let Io(bytes) = manager.write_map(&pool, BlockId::broadcast(1), &map, Io(Vec::new()))?;
    ///
    /// // Elsewhere, under another limit and another hash seed:
    /// let pool = spillmap_std::pool(4 << 20)?;
    /// let manager = SerializerManager::builder(Compact).build(&pool)?;
    /// let map = manager.read_map(Map::builder(&pool), BlockId::broadcast(1), &bytes[..])?;
    /// assert_eq!(map.get(b"pear"), Some(&b"green"[..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`serialize`](Self::serialize).
    #[doc(alias = "broadcast")]
    pub fn write_map<H, S: Sink>(
        &self,
        pool: &Pool,
        id: BlockId,
        map: &Map<H>,
        sink: S,
    ) -> Result<S> {
        let made = GroupWriter::new(pool, &self.settings, Contents::compact::<Record>(id), sink);
        // No default serializer is needed, so any will do as the writer's type.
        let writer = made.map(|groups| Writer {
            groups,
            serializer: Picked::<Compact>(None),
            values: PhantomData,
        });
        write_all::<Record, _, _>(writer, map.iter())
    }

    /// Reads what [`write_map`](Self::write_map) wrote into a new map, which has the pool and the
    /// options of `builder`.
    ///
    /// # Errors
    ///
    /// As [`Reader::next_value`](super::Reader::next_value), [`MapBuilder::build`] and
    /// [`Map::append`]. The part that was read is then gone, so `source` should be one that blocks.
    pub fn read_map<H: KeyHasher>(
        &self,
        builder: MapBuilder<'_, H>,
        id: BlockId,
        source: impl Source,
    ) -> Result<Map<H>> {
        // The map and the reader stay in their results, so that the stack has one copy of each.
        let mut built = builder.build();
        if let Ok(map) = &mut built {
            self.read_into(map, id, source)?;
        }
        built
    }

    #[inline(never)] // Keeps the reader off the stack while the map is made.
    fn read_into<H: KeyHasher>(
        &self,
        map: &mut Map<H>,
        id: BlockId,
        source: impl Source,
    ) -> Result<()> {
        let mut reader = GroupReader::new(
            map.table.pool(),
            &self.settings,
            Contents::compact::<Record>(id),
            source,
        );
        append_all(map, reader.as_mut().map_err(|error| *error)?)
    }
}

#[inline(never)] // Keeps its batches off the stack while the reader is made.
fn append_all<H: KeyHasher>(map: &mut Map<H>, groups: &mut GroupReader<impl Source>) -> Result<()> {
    while let Some(records) = groups.pop_group(Record::read_compact)? {
        map.append_batch(records)?;
    }
    Ok(())
}
