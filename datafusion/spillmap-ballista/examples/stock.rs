//! Ballista's own scheduler and executor, unchanged, for the scripts that start a local cluster.
//!
//! `cargo install ballista-scheduler` gives the same scheduler, but builds DataFusion once more.

use std::{error::Error, net::TcpListener};

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::{
    cluster::BallistaCluster, config::SchedulerConfig, scheduler_process::start_server,
};
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Run the scheduler
    Scheduler(ballista_scheduler::config::Config),
    /// Run an executor, to compare with spillmap-executor
    Executor(ballista_executor::config::Config),
    /// Print this many loopback ports that are free
    Ports { count: usize },
}

fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_ansi(false).with_env_filter("warn").init();
    // Planning recurses deeply. This is the stack that `ballista-scheduler` gives its threads.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().thread_stack_size(32 << 20).build()?.block_on(run(Command::parse()))
}

async fn run(command: Command) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Scheduler(flags) => {
            let address = format!("{}:{}", flags.bind_host, flags.bind_port).parse()?;
            let config = SchedulerConfig::try_from(flags)?;
            let cluster = BallistaCluster::new_from_config(&config).await?;
            start_server(cluster, address, config.into()).await?;
        }
        Command::Executor(flags) => {
            start_executor_process(ExecutorProcessConfig::try_from(flags)?.into()).await?;
        }
        Command::Ports { count } => {
            // All are held at once, so that no two are the same.
            let listeners = (0..count).map(|_| TcpListener::bind("127.0.0.1:0"));
            for listener in listeners.collect::<Result<Vec<_>, _>>()? {
                println!("{}", listener.local_addr()?.port());
            }
        }
    }
    Ok(())
}
