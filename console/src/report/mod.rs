//! The auditor's report: for each policy and cluster, what was declared, what was observed and when, and every exception.

mod csv;
mod document;
mod html;
mod problems;

pub use document::Report;
