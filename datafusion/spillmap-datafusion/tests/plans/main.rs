//! Whole queries, with our nodes and with the stock ones.

mod failures;
mod queries;
mod random;
mod rule;
mod store;
mod tables;
mod types;

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::RecordBatch,
        util::display::{ArrayFormatter, FormatOptions},
    },
    execution::{SessionStateBuilder, runtime_env::RuntimeEnvBuilder},
    physical_plan::ExecutionPlan,
    prelude::{SessionConfig, SessionContext},
};
use spillmap_datafusion::SpillmapRule;

/// A session, which is a stock one if there is no `rule`.
fn session(
    config: SessionConfig,
    runtime: RuntimeEnvBuilder,
    rule: Option<SpillmapRule>,
) -> SessionContext {
    let state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(runtime.build_arc().unwrap());
    rule.into_iter()
        .fold(state, |state, rule| state.with_physical_optimizer_rule(Arc::new(rule)))
        .build()
        .into()
}

async fn plan(session: &SessionContext, sql: &str) -> Arc<dyn ExecutionPlan> {
    let planned = async { session.sql(sql).await?.create_physical_plan().await };
    planned.await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// Our nodes in `plan`: the name of each, and whether it has spilled.
fn our_nodes(plan: &Arc<dyn ExecutionPlan>) -> Vec<(String, bool)> {
    let has_spilled = plan.metrics().and_then(|metrics| metrics.spilled_bytes()) > Some(0);
    let own = plan.name().starts_with("Spillmap").then(|| (plan.name().to_owned(), has_spilled));
    own.into_iter().chain(plan.children().into_iter().flat_map(our_nodes)).collect()
}

/// The rows as text, which tells NaN, -0.0, nulls and empty strings apart.
fn lines(batches: &[RecordBatch], is_ordered: bool) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter();
        let columns: Vec<_> =
            columns.map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let line = |row| columns.iter().map(|column| format!("{}|", column.value(row))).collect();
        lines.extend((0..batch.num_rows()).map::<String, _>(line));
    }
    if !is_ordered {
        lines.sort_unstable();
    }
    lines
}
