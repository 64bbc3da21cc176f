//! What each node does when it is cancelled, or lacks disk or memory, or its input fails.

use std::{fs, path::Path, sync::Arc, task::Poll};

use datafusion::{
    error::DataFusionError,
    execution::{
        disk_manager::{DiskManagerBuilder, DiskManagerMode},
        memory_pool::FairSpillPool,
        runtime_env::RuntimeEnvBuilder,
    },
    physical_plan::collect,
    prelude::{SessionConfig, SessionContext},
};
use futures::{StreamExt, poll};
use spillmap_datafusion::SpillmapRule;
use tempfile::TempDir;

use crate::{our_nodes, plan, session};

const POOL_BYTES: usize = 1 << 20;
const ROWS: usize = 100_000;

/// A query for each node, over the table `t`.
const QUERIES: [(&str, &str); 3] = [
    ("SpillmapHashJoinExec", "SELECT x.n, y.key FROM t x JOIN t y ON x.key = y.key"),
    ("SpillmapAggregateExec", "SELECT key, sum(n) FROM t GROUP BY key"),
    ("SpillmapSortExec", "SELECT key, n FROM t ORDER BY key"),
];

/// A session of one partition, so that a query runs only while its stream is polled.
struct Rig {
    session: SessionContext,
    folder: TempDir,
}

impl Rig {
    async fn new() -> Self {
        Self::with("value", |runtime| runtime).await
    }

    /// `n` is the expression of the column of that name.
    async fn with(n: &str, change: impl FnOnce(RuntimeEnvBuilder) -> RuntimeEnvBuilder) -> Self {
        let folder = TempDir::new().unwrap();
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(POOL_BYTES)))
            .with_temp_file_path(folder.path());
        let config = SessionConfig::new().with_target_partitions(1).with_batch_size(256);
        let session = session(config, change(runtime), Some(SpillmapRule::new()));
        let columns = format!("value * 7919 % 1000003 AS key, {n} AS n");
        session
            .sql(&format!("CREATE VIEW t AS SELECT {columns} FROM range({ROWS})"))
            .await
            .unwrap();
        Self { session, folder }
    }

    /// The cause of the failure of `sql`, which must leave nothing behind.
    async fn failure(&self, sql: &str, is_expected: impl Fn(&DataFusionError) -> bool) -> String {
        let plan = plan(&self.session, sql).await;
        let error = collect(plan, self.session.task_ctx()).await.map(drop).expect_err(sql);
        assert!(is_expected(error.find_root()), "{sql}: {error:?}");
        self.assert_clean(sql);
        error.to_string()
    }

    fn assert_clean(&self, sql: &str) {
        let runtime = self.session.runtime_env();
        let held = (runtime.memory_pool.reserved(), runtime.disk_manager.used_disk_space());
        assert_eq!((held, count_files(self.folder.path())), ((0, 0), 0), "{sql}");
    }
}

fn count_files(path: &Path) -> usize {
    fs::read_dir(path).map_or(1, |all| all.map(|entry| count_files(&entry.unwrap().path())).sum())
}

fn is_exhausted(error: &DataFusionError) -> bool {
    matches!(error, DataFusionError::ResourcesExhausted(_))
}

#[tokio::test]
async fn a_finished_query_leaves_nothing() {
    let rig = Rig::new().await;
    for (node, sql) in QUERIES {
        let plan = plan(&rig.session, sql).await;
        let batches = collect(Arc::clone(&plan), rig.session.task_ctx()).await.unwrap();
        assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), ROWS);
        assert!(batches.iter().all(|batch| batch.num_rows() <= 256), "{sql}");
        assert_eq!(our_nodes(&plan), [(node.to_owned(), true)]);
        rig.assert_clean(sql);
    }
}

#[tokio::test]
async fn a_query_yields_and_can_be_cancelled_while_it_spills() {
    let rig = Rig::new().await;
    for (_, sql) in QUERIES {
        let plan = plan(&rig.session, sql).await;
        let mut stream = plan.execute(0, rig.session.task_ctx()).unwrap();
        while !our_nodes(&plan).iter().any(|(_, has_spilled)| *has_spilled) {
            assert!(matches!(poll!(stream.next()), Poll::Pending), "{sql}");
            tokio::task::yield_now().await;
        }
        assert!(rig.session.runtime_env().memory_pool.reserved() > 0);
        drop((stream, plan));
        rig.assert_clean(sql);
    }
}

#[tokio::test]
async fn a_query_can_be_cancelled_while_it_gives_rows() {
    let rig = Rig::new().await;
    for (_, sql) in QUERIES {
        let plan = plan(&rig.session, sql).await;
        let mut stream = plan.execute(0, rig.session.task_ctx()).unwrap();
        stream.next().await.unwrap().unwrap();
        assert!(count_files(rig.folder.path()) > 0, "{sql}");
        drop((stream, plan));
        rig.assert_clean(sql);
    }
}

#[tokio::test]
async fn the_disk_quota_holds() {
    let rig = Rig::with("value", |runtime| runtime.with_max_temp_directory_size(100_000)).await;
    for (_, sql) in QUERIES {
        let message = rig.failure(sql, is_exhausted).await;
        assert!(message.contains("max_temp_directory_size"), "{message}");
    }
}

#[tokio::test]
async fn with_no_disk_only_what_fits_finishes() {
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let rig = Rig::with("value", |runtime| runtime.with_disk_manager_builder(no_disk)).await;
    for (_, sql) in QUERIES {
        rig.failure(sql, is_exhausted).await;
        let small = sql.replace(" t ", " (SELECT * FROM t LIMIT 500) ");
        let batches = collect(plan(&rig.session, &small).await, rig.session.task_ctx()).await;
        assert_eq!(batches.unwrap().iter().map(|batch| batch.num_rows()).sum::<usize>(), 500);
    }
}

#[tokio::test]
async fn a_pool_that_is_too_small_is_exhausted() {
    let pool = Arc::new(FairSpillPool::new(8 << 10));
    let rig = Rig::with("value", |runtime| runtime.with_memory_pool(pool)).await;
    for (_, sql) in QUERIES {
        let message = rig.failure(sql, is_exhausted).await;
        assert!(message.contains("Spillmap"), "{message}");
    }
}

#[tokio::test]
async fn an_error_of_the_input_passes_through() {
    let rig = Rig::with(&format!("1 / ({ROWS} - 1 - value)"), |runtime| runtime).await;
    for (_, sql) in QUERIES {
        let is_arrows = |error: &_| matches!(error, DataFusionError::ArrowError(..));
        assert!(rig.failure(sql, is_arrows).await.contains("Divide by zero"));
    }
}

#[tokio::test]
async fn an_error_of_a_joins_filter_passes_through() {
    let rig = Rig::new().await;
    let sql = "SELECT x.n FROM t x JOIN t y ON x.key = y.key AND 1 / (x.n - y.n) > 0";
    let message = rig.failure(sql, |error| matches!(error, DataFusionError::ArrowError(..))).await;
    assert!(message.contains("Divide by zero"), "{message}");
}

#[tokio::test]
async fn long_rows_finish_until_the_pool_cannot_hold_one() {
    let pool = Arc::new(FairSpillPool::new(16 << 20));
    let rig = Rig::with("value", |runtime| runtime.with_memory_pool(pool)).await;
    let run = |sql: String| {
        let session = &rig.session;
        async move { session.sql(&sql).await?.collect().await }
    };
    run("SET datafusion.execution.batch_size = 1".into()).await.unwrap();
    for (rows, bytes) in [(20, 1 << 20), (2, 16 << 20)] {
        let key = format!("repeat('x', {bytes}) || CAST(value AS VARCHAR)");
        let table = format!("SELECT {key} AS key, value AS n FROM range({rows})");
        run(format!("CREATE OR REPLACE VIEW t AS {table}")).await.unwrap();
        for (_, sql) in QUERIES {
            if rows == 2 {
                rig.failure(sql, is_exhausted).await;
            } else {
                let batches =
                    run(sql.into()).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
                assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), rows);
            }
        }
    }
}
