//! `SpillMap` and the databases, each with as little durability as it allows.

use std::path::Path;

use fjall::{
    Keyspace, KeyspaceCreateOptions,
    config::{HashRatioPolicy, PinningPolicy},
};
use redb::{Durability, ReadableDatabase, ReadableTable, TableDefinition};
use rusqlite::{Connection, types::ValueRef};
use spillmap::{Pool, Spill, SpillMap, Step};

use crate::work::{self, MEMORY_BYTES, Result, VALUE_BYTES};

/// Each call does a job in an empty `folder`, and returns its seconds.
pub trait Contender {
    fn integers(&self, folder: &Path, in_batches: bool) -> Result<f64>;
    fn strings(&self, folder: &Path, in_batches: bool) -> Result<f64>;
    fn lookups(&self, folder: &Path) -> Result<Vec<f64>>;
}

pub const CONTENDERS: [(&str, &dyn Contender); 4] =
    [("spillmap", &Ours), ("redb", &Redb), ("fjall", &Fjall), ("SQLite", &Sqlite)];

const STRING_BYTES: usize = 60;

struct Ours;

impl Ours {
    fn open(folder: &Path) -> Result<(Pool, Spill)> {
        let pool = spillmap_std::pool(MEMORY_BYTES)?;
        let spill = spillmap_std::spill(&pool, folder)?;
        Ok((pool, spill))
    }
}

/// A macro, since the trait of row layouts is not public.
macro_rules! deduplicate {
    ($map:ident, $key_bytes:expr, $in_batches:expr) => {
        if $in_batches {
            work::deduplicate_whole_batches::<$key_bytes>(|batch, are_new| {
                Ok($map.insert_if_absent_batch(batch, |at, is_new| are_new[at] = is_new)?)
            })
        } else {
            work::deduplicate::<$key_bytes>(false, |key| Ok($map.insert_if_absent(key, b"")?))
        }
    };
}

impl Contender for Ours {
    fn integers(&self, folder: &Path, in_batches: bool) -> Result<f64> {
        let (pool, spill) = Self::open(folder)?;
        let mut map = SpillMap::builder(&pool, &spill).fixed_width::<8, 0>().build()?;
        deduplicate!(map, 8, in_batches)
    }

    fn strings(&self, folder: &Path, in_batches: bool) -> Result<f64> {
        let (pool, spill) = Self::open(folder)?;
        let mut map = SpillMap::new(&pool, &spill)?;
        deduplicate!(map, STRING_BYTES, in_batches)
    }

    fn lookups(&self, folder: &Path) -> Result<Vec<f64>> {
        let (pool, spill) = Self::open(folder)?;
        let mut map = SpillMap::new(&pool, &spill)?;
        work::load(|key, value| Ok(map.insert(&key.to_be_bytes(), value)?))?;
        while map.step(usize::MAX)? != Step::Ready {}
        work::look_up(|key, found| {
            map.get(&key.to_be_bytes())?.inspect(|value| found(value));
            Ok(())
        })
    }
}

/// All writes are one transaction.
struct Redb;

impl Redb {
    fn open(folder: &Path) -> Result<(redb::Database, redb::WriteTransaction)> {
        let database =
            redb::Builder::new().set_cache_size(MEMORY_BYTES).create(folder.join("redb"))?;
        let mut transaction = database.begin_write()?;
        transaction.set_durability(Durability::None)?;
        Ok((database, transaction))
    }
}

// It looks first, since an insert alone would make the page dirty even for an old key.
impl Contender for Redb {
    fn integers(&self, folder: &Path, in_batches: bool) -> Result<f64> {
        let (_database, transaction) = Self::open(folder)?;
        let mut table = transaction.open_table(TableDefinition::<u64, ()>::new("set"))?;
        work::deduplicate(in_batches, |key| {
            let key = u64::from_be_bytes(*key);
            Ok(table.get(key)?.is_none() && table.insert(key, ())?.is_none())
        })
    }

    fn strings(&self, folder: &Path, in_batches: bool) -> Result<f64> {
        let (_database, transaction) = Self::open(folder)?;
        let mut table = transaction.open_table(TableDefinition::<&[u8], ()>::new("set"))?;
        work::deduplicate::<STRING_BYTES>(in_batches, |key| {
            Ok(table.get(&key[..])?.is_none() && table.insert(&key[..], ())?.is_none())
        })
    }

    fn lookups(&self, folder: &Path) -> Result<Vec<f64>> {
        let (database, transaction) = Self::open(folder)?;
        let definition = TableDefinition::<u64, &[u8; VALUE_BYTES]>::new("map");
        let mut table = transaction.open_table(definition)?;
        work::load(|key, value| Ok(table.insert(key, value).map(drop)?))?;
        drop(table);
        transaction.commit()?;
        let table = database.begin_read()?.open_table(definition)?;
        work::look_up(|key, found| {
            table.get(key)?.inspect(|value| found(value.value()));
            Ok(())
        })
    }
}

/// Its journal cannot be turned off, but is never synced. Its memtables and its pinned filters and
/// indexes come on top of the cache, and it compacts on other threads.
struct Fjall;

impl Fjall {
    fn open(folder: &Path) -> Result<(fjall::Database, Keyspace)> {
        let builder = fjall::Database::builder(folder).cache_size(MEMORY_BYTES as u64);
        let database = builder.manual_journal_persist(true).open()?;
        let options = KeyspaceCreateOptions::default()
            .manual_journal_persist(true)
            .max_memtable_size(MEMORY_BYTES as u64 / 2)
            .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
            .filter_block_pinning_policy(PinningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::all(true));
        let keyspace = database.keyspace("map", || options)?;
        Ok((database, keyspace))
    }

    fn deduplicate<const KEY: usize>(folder: &Path, in_batches: bool) -> Result<f64> {
        let (_database, keyspace) = Self::open(folder)?;
        work::deduplicate::<KEY>(in_batches, |key| {
            let is_new = !keyspace.contains_key(key)?;
            if is_new {
                keyspace.insert(&key[..], &[][..])?;
            }
            Ok(is_new)
        })
    }
}

impl Contender for Fjall {
    fn integers(&self, folder: &Path, in_batches: bool) -> Result<f64> {
        Self::deduplicate::<8>(folder, in_batches)
    }

    fn strings(&self, folder: &Path, in_batches: bool) -> Result<f64> {
        Self::deduplicate::<STRING_BYTES>(folder, in_batches)
    }

    fn lookups(&self, folder: &Path) -> Result<Vec<f64>> {
        let (_database, keyspace) = Self::open(folder)?;
        work::load(|key, value| Ok(keyspace.insert(&key.to_be_bytes()[..], &value[..])?))?;
        keyspace.rotate_memtable_and_wait()?;
        work::look_up(|key, found| {
            keyspace.get(key.to_be_bytes())?.inspect(|value| found(value));
            Ok(())
        })
    }
}

/// It has no journal, and all calls are one transaction.
struct Sqlite;

impl Sqlite {
    fn open(folder: &Path, table: &str) -> Result<Connection> {
        let connection = Connection::open(folder.join("sqlite"))?;
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;
             PRAGMA cache_size = -{}; CREATE TABLE map {table}; BEGIN",
            MEMORY_BYTES >> 10
        ))?;
        Ok(connection)
    }
}

impl Contender for Sqlite {
    fn integers(&self, folder: &Path, in_batches: bool) -> Result<f64> {
        let connection = Self::open(folder, "(key INTEGER PRIMARY KEY)")?;
        let mut insert = connection.prepare("INSERT OR IGNORE INTO map VALUES (?)")?;
        work::deduplicate(in_batches, |key| Ok(insert.execute([i64::from_be_bytes(*key)])? == 1))
    }

    fn strings(&self, folder: &Path, in_batches: bool) -> Result<f64> {
        let connection = Self::open(folder, "(key BLOB PRIMARY KEY) WITHOUT ROWID")?;
        let mut insert = connection.prepare("INSERT OR IGNORE INTO map VALUES (?)")?;
        work::deduplicate::<STRING_BYTES>(in_batches, |key| Ok(insert.execute([key])? == 1))
    }

    fn lookups(&self, folder: &Path) -> Result<Vec<f64>> {
        let connection = Self::open(folder, "(key INTEGER PRIMARY KEY, value BLOB)")?;
        let mut insert = connection.prepare("INSERT INTO map VALUES (?, ?)")?;
        work::load(|key, value| Ok(insert.execute((key as i64, value)).map(drop)?))?;
        connection.execute_batch("COMMIT; BEGIN")?;
        let mut select = connection.prepare("SELECT value FROM map WHERE key = ?")?;
        work::look_up(|key, found| {
            if let Some(row) = select.query([key as i64])?.next()?
                && let ValueRef::Blob(value) = row.get_ref(0)?
            {
                found(value);
            }
            Ok(())
        })
    }
}
