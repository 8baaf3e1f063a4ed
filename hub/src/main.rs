use std::process::ExitCode;

use clap::Parser;

#[tokio::main]
async fn main() -> ExitCode {
    berth_hub::run(berth_hub::Options::parse()).await
}
