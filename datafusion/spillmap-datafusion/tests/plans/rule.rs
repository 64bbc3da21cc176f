//! What the rule replaces, and what the rest of a plan sees of our nodes.

use std::sync::Arc;

use datafusion::{
    execution::runtime_env::RuntimeEnvBuilder,
    physical_plan::{collect, display::DisplayableExecutionPlan, displayable},
    prelude::{SessionConfig, SessionContext},
};
use spillmap_datafusion::SpillmapRule;
use tempfile::TempDir;

use crate::{lines, our_nodes, plan, session};

const ALL_THREE: &str =
    "SELECT key, sum(y.n) FROM t x JOIN t y USING (key) GROUP BY key ORDER BY 2";

async fn run(session: &SessionContext, sql: &str) -> Vec<String> {
    lines(&session.sql(sql).await.unwrap().collect().await.unwrap(), true)
}

/// A session with the table `t`.
async fn session_with(rule: SpillmapRule) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(2);
    let session = session(config, RuntimeEnvBuilder::new(), Some(rule));
    run(&session, "CREATE VIEW t AS SELECT value * 7 % 100 AS key, value AS n FROM range(200)")
        .await;
    session
}

#[tokio::test]
async fn each_node_can_be_switched_off() {
    let rule = SpillmapRule::new();
    for (rule, expected) in [
        (rule, "Sort Aggregate HashJoin"),
        (rule.joins(false), "Sort Aggregate"),
        (rule.aggregates(false), "Sort HashJoin"),
        (rule.sorts(false), "Aggregate HashJoin"),
    ] {
        let nodes = our_nodes(&plan(&session_with(rule).await, ALL_THREE).await);
        let expected = expected.split(' ').map(|kind| (format!("Spillmap{kind}Exec"), false));
        assert_eq!(nodes, Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn what_is_not_covered_stays_stock() {
    let session = session_with(SpillmapRule::new()).await;
    for sql in [
        "SELECT sum(n) FROM t",
        "SELECT key, median(n) FROM t GROUP BY key",
        "SELECT key, sum(n), max(CAST(n AS VARCHAR)) FROM t GROUP BY key",
        "SELECT key, sum(DISTINCT n), count(DISTINCT key) FROM t GROUP BY key",
        "SELECT key FROM t ORDER BY key LIMIT 3",
    ] {
        let plan = plan(&session, sql).await;
        assert_eq!(our_nodes(&plan), [], "{}", displayable(&*plan).indent(false));
    }
}

#[tokio::test]
async fn explain_shows_our_nodes_and_their_spills() {
    let session = session_with(SpillmapRule::new().always_spill(true)).await;
    let explained = run(&session, &format!("EXPLAIN {ALL_THREE}")).await.concat();
    let analyzed = run(&session, &format!("EXPLAIN ANALYZE {ALL_THREE}")).await.concat();
    for node in ["SpillmapSortExec", "SpillmapAggregateExec", "SpillmapHashJoinExec"] {
        assert!(explained.contains(node), "{explained}");
        let line = analyzed.lines().find(|line| line.contains(node)).unwrap();
        let (_, bytes) = line.split_once("spilled_bytes=").unwrap();
        assert!(line.contains("spill_count=") && !bytes.starts_with('0'), "{line}");
    }
}

#[tokio::test]
async fn a_join_tells_the_scan_which_keys_can_match() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("big.parquet").display().to_string();
    for always_spill in [false, true] {
        let session = session_with(SpillmapRule::new().always_spill(always_spill)).await;
        let rows = "SELECT value AS key FROM range(10000) ORDER BY 1";
        run(&session, &format!("COPY ({rows}) TO '{file}' OPTIONS (max_row_group_size 100)")).await;
        session.register_parquet("big", &file, Default::default()).await.unwrap();

        // A table's size is known, so it becomes the build side.
        run(&session, "CREATE TABLE small AS SELECT key FROM t").await;
        let plan = plan(&session, "SELECT count(*) FROM small JOIN big USING (key)").await;
        let answer = collect(Arc::clone(&plan), session.task_ctx()).await.unwrap();
        assert_eq!(lines(&answer, true), ["200|"]);
        let tree = DisplayableExecutionPlan::with_metrics(&*plan).indent(false).to_string();
        let scan = tree.lines().find(|line| line.contains("big.parquet")).unwrap();
        assert!(scan.contains("output_rows=100,"), "{tree}");
    }
}

#[tokio::test]
async fn a_recursive_query_runs_its_join_again() {
    let session = session_with(SpillmapRule::new().always_spill(true)).await;
    let sql = "WITH RECURSIVE r AS (
            SELECT CAST(0 AS BIGINT) AS n UNION ALL SELECT t.n + 1 FROM r JOIN t USING (n) WHERE r.n < 9
        ) SELECT sum(n) FROM r";
    assert_eq!(run(&session, sql).await, ["45|"]);
}
