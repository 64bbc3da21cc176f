//! A join that shares one memory limit with the host's own cache.
//!
//! The cache fills the pool first. It gives pages up as the join grows, and then the join spills.

use std::{collections::VecDeque, error::Error};

use spillmap::{Answer, Consumer, Join, JoinKind, MemoryConsumer, Page, Row, Trigger};

const LIMIT_BYTES: usize = 2 << 20;
const PAGE_BYTES: usize = 32 << 10;
const CUSTOMERS: u32 = 100_000;
const ORDERS: u32 = 200_000;
const BATCH_ROWS: u32 = 1_000;

/// Pages of some file, oldest first. They can be read again, so spilling only drops them.
#[derive(Default)]
struct Cache {
    pages: VecDeque<(u8, Page)>,
    evicted_for_join: usize,
}

impl MemoryConsumer for Cache {
    fn spill(&mut self, bytes: usize, trigger: Trigger) -> usize {
        let mut freed = 0;
        while freed < bytes
            && let Some((_, page)) = self.pages.pop_front()
        {
            freed += page.len();
            self.evicted_for_join += usize::from(trigger.name() == Some("customers"));
        }
        freed
    }
}

fn load(cache: &Consumer<Cache>, number: u8) -> Result<(), spillmap::Error> {
    // The page comes from the consumer's own handle, so that it counts as the cache's. The cache
    // is not locked yet, so the pool can ask it to make room too.
    let mut page = cache.pool().page(PAGE_BYTES)?;
    page.fill(number);
    cache.lock().pages.push_back((number, page));
    Ok(())
}

/// A fifth of these are not customers.
fn customer_of(order: u32) -> u32 {
    order * 31 % (CUSTOMERS / 4 * 5)
}

fn name_of(customer: u32) -> String {
    format!("customer {customer}")
}

fn batches(rows: u32) -> impl Iterator<Item = std::ops::Range<u32>> {
    (0..rows / BATCH_ROWS).map(|batch| batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (pool, spill) = spillmap_std::pool_and_spill(LIMIT_BYTES)?;
    let cache = pool.register("cache", |_| Ok(Cache::default()))?;
    (0..100).try_for_each(|number| load(&cache, number))?;

    let mut join = Join::builder(&pool, &spill, JoinKind::ProbeOuter).name("customers").build()?;
    for customers in batches(CUSTOMERS) {
        join.push_batch(customers.map(|customer| (customer.to_le_bytes(), name_of(customer))))?;
    }
    let mut probe = join.finish()?;

    let mut answers = vec![0; ORDERS as usize];
    let mut check = |row: Row<'_>| -> Result<(), Box<dyn Error>> {
        let order = u32::from_le_bytes(row.probe().ok_or("no order")?.try_into()?);
        let customer = customer_of(order);
        let name = (customer < CUSTOMERS).then(|| name_of(customer));
        assert_eq!(row.key(), customer.to_le_bytes());
        assert_eq!(row.build(), name.as_deref().map(str::as_bytes));
        answers[order as usize] += 1;
        Ok(())
    };
    for (orders, number) in batches(ORDERS).zip(0..=u8::MAX) {
        let rows = orders.map(|order| (customer_of(order).to_le_bytes(), order.to_le_bytes()));
        let mut matches = probe.matches(rows);
        while let Some(answer) = matches.next_answer()? {
            match answer {
                Answer::Row(row) => check(row)?,
                Answer::Deferred(_) => {} // `finish` answers these.
            }
        }
        load(&cache, number)?;
    }
    let mut remaining = probe.finish()?;
    while let Some(row) = remaining.next_row()? {
        check(row)?;
    }

    assert!(answers.iter().all(|&count| count == 1), "each order must come once");
    assert!(pool.peak() <= LIMIT_BYTES);
    assert!(spill.bytes_written() > 0);
    let cache = cache.lock();
    assert!(cache.evicted_for_join > 0);
    assert!(cache.pages.iter().all(|(number, page)| page.iter().all(|byte| byte == number)));
    println!(
        "the cache gave the join {} pages, and the join spilled {} bytes",
        cache.evicted_for_join,
        spill.bytes_written()
    );
    Ok(())
}
