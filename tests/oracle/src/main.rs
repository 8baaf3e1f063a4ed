//! Holds Berth's fit check against the real kube-scheduler, on generated clusters.
//!
//! | Step | Module |
//! |---|---|
//! | Make a small cluster and a pod to move in it, from a seed | `generate` |
//! | Steer that pod, if the case has policies | `steer` |
//! | Store many such cases in one API server | `load` |
//! | Learn which nodes kube-scheduler accepts for each pod | `scheduler` |
//! | Ask Berth the same, and compare | `judge` |
//! | Check that every rule was put to the test | `coverage` |

mod coverage;
mod generate;
mod judge;
mod load;
mod random;
mod scheduler;
mod steer;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::generate::Case;
use crate::judge::Report;

/// The scheduler tries each pod on every node of its control plane, so a larger batch makes each case slower.
const CASES_PER_CONTROL_PLANE: u64 = 450;
/// Fewer cases than this may miss a rare rule by chance, and give too rough a share.
const ENOUGH_FOR_STATISTICS: u64 = 1000;

/// Asks Berth and kube-scheduler where generated pods fit, and exits with 1 if Berth is wrong.
#[derive(Parser)]
struct Options {
    /// How many cases to run.
    #[arg(long, default_value_t = 2000)]
    cases: u64,
    /// The same seed gives the same cases.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The number of the first case.
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Print the cases' objects as JSON instead of running them.
    #[arg(long)]
    print: bool,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let Options { cases, seed, first, print } = Options::parse();
    let numbers = first..first.saturating_add(cases);
    if print {
        for number in numbers {
            println!("{:#}", Case::generate(seed, number).to_json());
        }
        return Ok(ExitCode::SUCCESS);
    }
    let report = run(seed, numbers).await?;
    println!("{report}");
    let mut failures = report.wrong_answers.clone();
    if cases >= ENOUGH_FOR_STATISTICS {
        failures.extend(report.shortcomings());
    }
    for failure in &failures {
        eprintln!("{failure}");
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run(seed: u64, numbers: std::ops::Range<u64>) -> Result<Report> {
    let mut report = Report::default();
    for first in numbers.clone().step_by(CASES_PER_CONTROL_PLANE as usize) {
        let batch = first..numbers.end.min(first.saturating_add(CASES_PER_CONTROL_PLANE));
        let cases = batch.clone().map(|number| steer::steered(Case::generate(seed, number))).collect::<Result<_>>()?;
        for (case, accepted) in scheduler::ask(cases).await? {
            report.judge(&case, &accepted)?;
        }
        eprintln!("judged cases {} to {} of seed {seed}", batch.start, batch.end - 1);
    }
    Ok(report)
}

#[cfg(test)]
mod tests {
    #[tokio::test(flavor = "multi_thread")]
    async fn berth_agrees_with_the_scheduler_and_needs_every_rule_to_do_so() {
        let report = super::run(1, 0..900).await.unwrap();
        let failures = [report.wrong_answers.clone(), report.shortcomings()].concat();
        assert!(failures.is_empty(), "{}\n\n{report}", failures.join("\n"));
        println!("{report}");
    }
}
