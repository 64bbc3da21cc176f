//! Random queries give the answers that stock DataFusion gives with no memory limit.
//!
//! `SEEDS=100..2000` runs other seeds than the usual ones. A failure names its seed.

use std::{collections::BTreeSet, env, ops::Range, sync::Arc};

use datafusion::{
    error::Result,
    execution::{TaskContext, memory_pool::FairSpillPool, runtime_env::RuntimeEnvBuilder},
    physical_plan::{collect, displayable},
    prelude::{SessionConfig, SessionContext},
};
use fastrand::Rng;
use spillmap_datafusion::SpillmapRule;

use crate::{lines, our_nodes, plan, queries, session, tables::Shape};

const QUERIES_PER_SEED: usize = 4;
/// The rows of a table.
const SMALL: [usize; 7] = [0, 1, 40, 150, 600, 600, 600];

#[derive(Clone, Copy, Debug)]
enum Pressure {
    None,
    /// Every node spills after each batch.
    Forced,
    SmallPool,
}

#[tokio::test]
async fn with_no_limit() {
    assert_eq!(compare(Pressure::None, &SMALL, 0..15).await, BTreeSet::new());
}

#[tokio::test]
async fn when_forced_to_spill() {
    assert_eq!(compare(Pressure::Forced, &SMALL, 100..140).await, all_nodes());
}

#[tokio::test]
async fn in_a_small_pool() {
    assert_eq!(compare(Pressure::SmallPool, &[12_000], 200..208).await, all_nodes());
}

fn all_nodes() -> BTreeSet<String> {
    ["Aggregate", "HashJoin", "Sort"].map(|kind| format!("Spillmap{kind}Exec")).into()
}

/// Returns the names of the nodes that have spilled.
async fn compare(pressure: Pressure, sizes: &[usize], seeds: Range<u64>) -> BTreeSet<String> {
    let seeds = env::var("SEEDS").map_or(seeds, |range| {
        let (start, end) = range.split_once("..").expect("SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let mut spilled = BTreeSet::new();
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let config = random_config(&mut rng, pressure);
        let pool_bytes = config.target_partitions() * (768 << 10);
        let runtime = match pressure {
            Pressure::SmallPool => fair_pool(pool_bytes),
            Pressure::None | Pressure::Forced => RuntimeEnvBuilder::new(),
        };
        let rule = SpillmapRule::new().always_spill(matches!(pressure, Pressure::Forced));
        let ours = session(config.clone(), runtime, Some(rule));
        // Stock's dynamic filter drops matches of a struct key that holds NaN.
        let config =
            config.set_bool("datafusion.optimizer.enable_join_dynamic_filter_pushdown", false);
        let stock = session(config, RuntimeEnvBuilder::new(), None);

        let shapes = [(); 2].map(|()| Shape::random(&mut rng, sizes));
        for (name, shape) in ["a", "b"].into_iter().zip(shapes) {
            let table = shape.table(&mut rng);
            ours.register_table(name, table.clone()).unwrap();
            stock.register_table(name, table).unwrap();
        }
        for _ in 0..QUERIES_PER_SEED {
            let query = queries::random(&mut rng);
            let (our_plan, stock_plan) =
                (plan(&ours, &query.sql).await, plan(&stock, &query.sql).await);
            if our_nodes(&our_plan).is_empty() {
                // Stock would only be compared with itself, and its ordered `ROLLUP` can repeat groups.
                continue;
            }
            let tree = displayable(&*our_plan).indent(false).to_string();
            let case = format!("seed {seed}, {pressure:?}: {}\n{shapes:?}\n{tree}", query.sql);
            let expected = collect(stock_plan, stock.task_ctx()).await;
            let expected = expected.unwrap_or_else(|error| panic!("stock: {error}\n{case}"));
            let actual = collect(Arc::clone(&our_plan), ours.task_ctx()).await;
            if is_partial_stage_out_of_memory(&actual) {
                assert!(fails_on_stock_too(&stock, &query.sql, pool_bytes).await, "{case}");
                continue;
            }
            let actual = actual.unwrap_or_else(|error| panic!("{error}\n{case}"));

            assert!(actual.iter().all(|batch| batch.schema() == our_plan.schema()), "{case}");
            let [expected, actual] = [expected, actual].map(|all| lines(&all, query.is_ordered));
            let difference =
                expected.iter().zip(&actual).find(|(expected, actual)| expected != actual);
            assert_eq!((difference, actual.len()), (None, expected.len()), "{case}");
            let nodes = our_nodes(&our_plan).into_iter();
            spilled.extend(nodes.filter(|(_, has_spilled)| *has_spilled).map(|(name, _)| name));
        }
    }
    spilled
}

fn fair_pool(bytes: usize) -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(bytes)))
}

fn is_partial_stage_out_of_memory<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.to_string().contains("for PartialHashAggregate"))
}

/// Stock's partial aggregate keeps some memory when it empties its table, and fails if that is over its
/// share. A larger share can cause this, by letting the table grow once more. So it is no fault of our
/// nodes if it also happens without them, in a pool of `bytes` or a somewhat larger one.
async fn fails_on_stock_too(stock: &SessionContext, sql: &str, bytes: usize) -> bool {
    for bytes in (8..12).map(|eighths| bytes / 8 * eighths) {
        let task = TaskContext::from(stock).with_runtime(fair_pool(bytes).build_arc().unwrap());
        if is_partial_stage_out_of_memory(&collect(plan(stock, sql).await, Arc::new(task)).await) {
            return true;
        }
    }
    false
}

fn random_config(rng: &mut Rng, pressure: Pressure) -> SessionConfig {
    let batch_rows = match pressure {
        Pressure::SmallPool => rng.usize(100..300),
        Pressure::None | Pressure::Forced => *rng.choice(&[30, 200, 8192]).unwrap(),
    };
    let mut config =
        SessionConfig::new().with_target_partitions(rng.usize(1..4)).with_batch_size(batch_rows);
    let optimizer = &mut config.options_mut().optimizer;
    optimizer.prefer_existing_sort = rng.bool();
    // Whether the partitions of a join share one build side.
    let threshold = if rng.bool() { usize::MAX } else { 0 };
    optimizer.hash_join_single_partition_threshold = threshold;
    optimizer.hash_join_single_partition_threshold_rows = threshold;
    config
}
