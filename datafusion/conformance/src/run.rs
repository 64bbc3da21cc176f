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
use spillmap_datafusion::{SpillmapRule, spilled_bytes};
use sqllogictest::{Record, Runner, TestError, TestErrorKind, strict_column_validator};

pub struct Outcome {
    pub verdict: Verdict,
    pub used_our_nodes: bool,
    pub spilled: bool,
}

pub enum Verdict {
    Passed,
    /// The record expects the order that stock happens to give, though its query asks for none.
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

    let mut runner = Runner::new(|| async {
        Ok(DataFusion::new(session.clone(), name.to_owned(), ProgressBar::hidden()))
    });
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
        let result = runner.run_async(record).await;
        let plans = mem::take(&mut *plans.0.lock().unwrap());
        let is_ours = |node: &Arc<dyn ExecutionPlan>| Ok(node.name().starts_with("Spillmap"));
        outcomes.push(Outcome {
            verdict: result.map_or_else(|error| judge(&error), |_| Verdict::Passed),
            used_our_nodes: plans.iter().any(|plan| plan.exists(is_ours).unwrap()),
            spilled: plans.iter().any(|plan| spilled_bytes(&**plan) > 0),
        });
    }
    Ok(outcomes)
}

fn judge(error: &TestError) -> Verdict {
    if let TestErrorKind::QueryResultMismatch { sql, expected, actual } = error.kind()
        && !sql.to_lowercase().contains("order by")
        && sorted_lines(&expected) == sorted_lines(&actual)
    {
        return Verdict::Reordered;
    }
    Verdict::Failed(error.display(false).to_string())
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().map(str::trim_end).collect();
    lines.sort_unstable();
    lines
}
