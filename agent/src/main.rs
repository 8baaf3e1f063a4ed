use std::process::ExitCode;

use clap::Parser;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    berth_agent::run(berth_agent::Options::parse()).await
}
