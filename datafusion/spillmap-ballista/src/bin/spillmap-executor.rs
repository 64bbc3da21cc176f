//! A Ballista executor whose joins, aggregates and sorts run on spillmap. It takes the flags of
//! `ballista-executor`.

use std::{env, error::Error, net::SocketAddr, process::ExitCode, sync::Arc};

use ballista_core::{
    config::LogRotationPolicy,
    object_store::{runtime_env_with_s3_support, session_config_with_s3_support},
};
use ballista_executor::{
    config::Config,
    executor_process::{ExecutorProcessConfig, start_executor_process},
    health::spawn_health_server,
};
use clap::{CommandFactory, FromArgMatches};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let command = Config::command()
        .name("spillmap-executor")
        .version(env!("CARGO_PKG_VERSION"))
        .about("A Ballista executor whose joins, aggregates and sorts spill");
    let flags = Config::from_arg_matches(&command.get_matches()).unwrap_or_else(|bad| bad.exit());
    match serve(flags).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("spillmap-executor: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(flags: Config) -> Result<(), Box<dyn Error>> {
    let health_address = format!("{}:{}", flags.bind_host, flags.bind_health_port);
    let health_address: SocketAddr = health_address
        .parse()
        .map_err(|_| format!("--bind-host must be an IP address, not {}", flags.bind_host))?;
    let mut config = ExecutorProcessConfig::try_from(flags)?;
    start_log(&config)?;

    let work_dir = config.work_dir.clone();
    config.override_config_producer = Some(Arc::new(session_config_with_s3_support));
    config.override_runtime_producer = Some(Arc::new(move |session| {
        let runtime = runtime_env_with_s3_support(session)?;
        // Spills belong on the disk that was chosen for shuffles. The temp folder may be in RAM.
        match &work_dir {
            Some(folder) => RuntimeEnvBuilder::from_runtime_env(&runtime)
                .with_temp_file_path(folder)
                .build_arc(),
            None => Ok(runtime),
        }
    }));

    // The health server runs until this sender is dropped.
    let (_keep_serving, stop) = tokio::sync::oneshot::channel();
    spawn_health_server(health_address, config.health.clone(), stop);
    Ok(start_executor_process(spillmap_ballista::configure_executor(config).into()).await?)
}

fn start_log(config: &ExecutorProcessConfig) -> Result<(), Box<dyn Error>> {
    let levels = env::var(EnvFilter::DEFAULT_ENV).unwrap_or(config.special_mod_log_level.clone());
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(levels))
        .with_ansi(false)
        .with_thread_ids(config.print_thread_info)
        .with_thread_names(config.print_thread_info);
    let Some(folder) = &config.log_dir else {
        log.init();
        return Ok(());
    };
    let files = RollingFileAppender::builder().filename_prefix(config.log_file_name_prefix());
    let files = files.rotation(match config.log_rotation_policy {
        LogRotationPolicy::Minutely => Rotation::MINUTELY,
        LogRotationPolicy::Hourly => Rotation::HOURLY,
        LogRotationPolicy::Daily => Rotation::DAILY,
        LogRotationPolicy::Never => Rotation::NEVER,
    });
    log.with_writer(files.build(folder)?).init();
    Ok(())
}
