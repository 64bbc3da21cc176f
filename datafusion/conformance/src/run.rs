//! Runs the records of one file.

use std::{
    error::Error,
    mem,
    path::Path,
    sync::{Arc, Mutex},
};

use datafusion::{
    common::tree_node::TreeNode, config::ConfigOptions, execution::SessionStateBuilder,
    physical_optimizer::PhysicalOptimizerRule, physical_plan::ExecutionPlan,
};
use datafusion_sqllogictest::{
    DataFusion, TestContext, df_value_validator, setup_scratch_dir, value_normalizer,
};
use indicatif::ProgressBar;
use spillmap_datafusion::SpillmapRule;
use sqllogictest::{
    AsyncDB, DBOutput, Record, Runner, TestError, TestErrorKind, strict_column_validator,
};

pub struct Outcome {
    pub verdict: Verdict,
    pub used_our_nodes: bool,
    pub spilled: bool,
}

pub enum Verdict {
    Passed,
    /// The query asks for no order, but the record expects the one that stock happens to give, or
    /// the rows that a `LIMIT` takes from that.
    Reordered,
    Failed(String),
}

/// The last rule of a session. It keeps the plans, whose metrics are read after they have run.
#[derive(Debug, Default)]
struct Plans(Mutex<Vec<Arc<dyn ExecutionPlan>>>);

impl PhysicalOptimizerRule for Plans {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        self.0.lock().unwrap().push(Arc::clone(&plan));
        Ok(plan)
    }

    fn name(&self) -> &str {
        "keep plans"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

/// The outcome of each statement and query in `file`, apart from `EXPLAIN`.
pub async fn run_file(
    file: &Path,
    rule: Option<SpillmapRule>,
) -> Result<Vec<Outcome>, Box<dyn Error>> {
    let name = Path::new(file.file_name().ok_or("a test file needs a name")?);
    let context =
        TestContext::try_new_for_test_file(name).await.ok_or("the file needs a feature")?;
    setup_scratch_dir(name)?;
    let (session, plans) = (context.session_ctx(), Arc::new(Plans::default()));
    if let Some(rule) = rule {
        let state = SessionStateBuilder::new_from_existing(session.state())
            .with_physical_optimizer_rule(Arc::new(rule))
            .with_physical_optimizer_rule(plans.clone());
        *session.state_ref().write() = state.build();
    }

    let connect = || DataFusion::new(session.clone(), name.to_owned(), ProgressBar::hidden());
    let mut runner = Runner::new(|| async { Ok(connect()) });
    runner.add_label("Datafusion");
    runner.with_column_validator(strict_column_validator);
    runner.with_normalizer(value_normalizer);
    runner.with_validator(df_value_validator);

    let mut outcomes = Vec::new();
    for record in sqllogictest::parse_file(file)? {
        match &record {
            Record::Query { sql, .. } | Record::Statement { sql, .. } => {
                if sql.trim_start().to_lowercase().starts_with("explain") {
                    continue;
                }
            }
            Record::Control(_) | Record::HashThreshold { .. } => {
                runner.run_async(record).await?;
                continue;
            }
            Record::Halt { .. } => break,
            _ => continue,
        }
        plans.0.lock().unwrap().clear();
        let result = runner.run_async(record).await;
        let plans = mem::take(&mut *plans.0.lock().unwrap());
        let verdict = match result {
            Ok(_) => Verdict::Passed,
            Err(error) if rule.is_some() && is_reordered(&error, connect()).await => {
                Verdict::Reordered
            }
            Err(error) => Verdict::Failed(error.display(false).to_string()),
        };
        outcomes.push(Outcome {
            verdict,
            used_our_nodes: any_of_our_nodes(&plans, |_| true),
            spilled: any_of_our_nodes(&plans, |node| {
                node.metrics().and_then(|metrics| metrics.spilled_bytes()) > Some(0)
            }),
        });
    }
    Ok(outcomes)
}

/// Whether `test` is true of one of spillmap's nodes in `plans`.
fn any_of_our_nodes(
    plans: &[Arc<dyn ExecutionPlan>],
    test: fn(&dyn ExecutionPlan) -> bool,
) -> bool {
    let is_found =
        |node: &Arc<dyn ExecutionPlan>| Ok(node.name().starts_with("Spillmap") && test(&**node));
    plans.iter().any(|plan| plan.exists(is_found).unwrap())
}

/// Whether the answer is one that SQL allows as well as the expected one.
async fn is_reordered(error: &TestError, mut database: DataFusion) -> bool {
    let TestErrorKind::QueryResultMismatch { sql, expected, actual } = error.kind() else {
        return false;
    };
    let (expected, actual) = (sorted_lines(&expected), sorted_lines(&actual));
    if find_outside_parentheses(&sql, "order by").is_some() || expected.len() != actual.len() {
        return false;
    }
    let Some(limit) = find_outside_parentheses(&sql, "limit") else { return expected == actual };
    let Ok(DBOutput::Rows { rows, .. }) = database.run(&sql[..limit]).await else { return false };
    let all: Vec<_> = rows.iter().map(|row| row.join(" ")).collect();
    let is_among_all = |line: &&str| all.iter().any(|row| row.trim_end() == *line);
    expected.iter().chain(&actual).all(is_among_all)
}

fn find_outside_parentheses(sql: &str, words: &str) -> Option<usize> {
    let is_outside = |&at: &usize| sql[..at].matches('(').count() == sql[..at].matches(')').count();
    sql.to_ascii_lowercase().match_indices(words).map(|(at, _)| at).find(is_outside)
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().map(str::trim_end).collect();
    lines.sort_unstable();
    lines
}
